// The operators that TVM hands to an external runtime. Each takes Relay's attribute names and Relax's.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "frontends/tvm/json_graph.h"
#include "ir/math.h"

namespace castiron::tvm {

/// A kernel node, with the values of its inputs.
struct Call {
  const Attributes& attributes;
  std::vector<Val> operands;
  /// The shapes that the file states for the first operand and for the results.
  const std::vector<int64_t>& stated_input;
  const std::vector<StatedType>& results;
  /// The batch, where it is implicit and the user has changed it. The file's shapes then hold the old one.
  std::optional<Dim> batch;

  /// Fails if the operand is missing.
  Val operator[](size_t index) const;
  /// The attribute as an axis of the first operand.
  int axis(const std::string& name, std::optional<int64_t> fallback = {}) const;
};

/// One value or several.
struct Results {
  Results(Val value) : values{value} {}                      // NOLINT(google-explicit-constructor)
  Results(std::vector<Val> all) : values(std::move(all)) {}  // NOLINT(google-explicit-constructor)

  std::vector<Val> values;
};

struct Operator {
  std::string_view name;
  size_t most_operands = 1;
  std::function<Results(const Call&)> import;
};

using Operators = std::vector<Operator>;

Operators arithmetic_operators();
Operators image_operators();
Operators shape_operators();

/// Null if there is none of that name.
const Operator* find_operator(std::string_view name);

/// The attributes that an importer may leave unread.
std::span<const HarmlessAttributes> harmless_attributes();

/// Reorders axes that are named by letters, such as from "NHWC" to "NCHW".
Val change_layout(Val x, std::string_view from, std::string_view to);

}  // namespace castiron::tvm
