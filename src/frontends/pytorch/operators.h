// The table of the PyTorch operators that have an importer.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/pytorch/call.h"

namespace castiron::pytorch {

struct Operator {
  enum class Kind : uint8_t {
    kPlain,
    kGemm,        ///< Its type tells the precision of the program.
    kView,        ///< Its results share the first argument's memory.
    kReshape,     ///< The same, if the argument's strides allow it.
    kConversion,  ///< It gives the first argument itself, if that has the result's type and strides.
  };

  /// Separated by spaces, and of ATen unless they have a dot. They stand for all overloads, and for the forms
  /// that write in place, whose names end in an underscore.
  std::string_view names;
  /// Gives a list for several results. Tensors are then converted to the stated types.
  std::function<Item(const Call&)> import;
  Kind kind = Kind::kPlain;
  std::string_view note;
};

using Operators = std::vector<Operator>;

Operators activation_operators();
Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators elementwise_operators();
Operators generator_operators();
Operators image_operators();
Operators indexing_operators();
Operators matrix_operators();
Operators normalization_operators();
Operators rearranging_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators view_operators();

/// A linear layer, whose weight has a row for each output. The bias may be empty.
Val affine(Val x, Val weight, Val bias);

/// How a node's operator is imported.
struct Importer {
  /// Null if it is not supported.
  const Operator* known = nullptr;
  /// Whether the result replaces the elements of the first argument.
  bool is_in_place = false;
};

/// For a name such as "aten.add_".
Importer find_importer(const std::string& name);

/// The text of docs/pytorch-operators.md.
std::string operators_page();

}  // namespace castiron::pytorch
