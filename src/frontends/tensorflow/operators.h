// Each file of operators/ holds one family and its table.
#pragma once

#include <string>
#include <vector>

#include "frontends/tensorflow/call.h"

namespace castiron::tensorflow {

struct Operator {
  using Names = std::vector<std::string_view>;

  Operator(Names versions, Val (*import)(const Call&), std::string_view remark = {})
      : names(std::move(versions)), import_one(import), note(remark) {}
  Operator(Names versions, Items (*import)(const Call&), Names output_names = {},
           std::string_view remark = {})
      : names(std::move(versions)), import_many(import), outputs(std::move(output_names)), note(remark) {}

  Items import(const Call& call) const {
    return import_one != nullptr ? Items{import_one(call)} : import_many(call);
  }

  Names names;
  Val (*import_one)(const Call&) = nullptr;
  Items (*import_many)(const Call&) = nullptr;
  Names outputs;          ///< As functions call them. Empty if there is one, which may be a list.
  std::string_view note;  ///< Its limits, for the manual.
  bool takes_complex = false;
};

using Operators = std::vector<Operator>;

Operators control_flow_operators();
Operators convolution_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators layer_operators();
Operators list_operators();
Operators matrix_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators shape_operators();
Operators signal_operators();
Operators table_operators();

/// Null if there is no importer.
const Operator* find_operator(std::string_view op);

/// Why an operator without an importer is refused on purpose, or nothing.
std::string_view refusal_reason(std::string_view op);

bool updates_variable(std::string_view op);
/// Whether the operator draws numbers from a seed that it is given.
bool draws_from_seed(std::string_view op);

/// The attributes that an importer may leave unread.
std::span<const HarmlessAttributes> harmless_attributes();

/// The text of docs/tensorflow-operators.md.
std::string operators_page();

}  // namespace castiron::tensorflow
