#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "ir/builder.h"

namespace castiron {

struct DeclaredAxis {
  int64_t extent = -1;  ///< Negative if it is dynamic.
  std::string name;
};

/// An input as the model states it.
struct DeclaredInput {
  std::string name;
  DType dtype = DType::kF32;
  std::optional<std::vector<DeclaredAxis>> axes;  ///< None if even the rank is unknown.
};

/// The user's ranges, by what they apply to.
struct MatchedRanges {
  /// For each input.
  std::vector<std::optional<ShapeRange>> of_inputs;
  /// By the names of dynamic axes, with shapes of one extent. An input's own range comes first.
  std::map<std::string, ShapeRange> of_axes;
};

/// A range names an input, or else an axis, or else is a pattern for inputs, or else for axes. One that names
/// its input or axis beats a pattern. An axis without a name goes by axis_name().
MatchedRanges match_ranges(std::span<const DeclaredInput> inputs, std::span<const ShapeRange> ranges);

/// The model's name for a dynamic axis, or one such as "x[0]".
std::string axis_name(const DeclaredInput& input, int axis);

/// Adds the inputs, with the user's `ranges` on their dynamic axes. Axes of one name share a symbol, unless
/// their ranges differ. An axis without a range may be empty, unless its symbol's name is in `never_empty`.
std::vector<Val> add_inputs(Builder& builder, std::span<const DeclaredInput> inputs,
                            std::span<const ShapeRange> ranges, std::span<const std::string> never_empty);

/// The constant that `--constant` puts in place of an input. One value fills the declared shape.
Val fixed_input(Builder& builder, const DeclaredInput& input, std::string_view text);

/// The names of the inputs' unbounded symbols with which, at 0, a check fails or a convolution has no image.
/// Importing again with them as `never_empty` makes formulas such as min(height, 1) or (height - 1) / 2
/// simple.
std::vector<std::string> find_never_empty(const Graph& graph);

}  // namespace castiron
