#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "frontends/lowerings/known_extents.h"
#include "ir/builder.h"

namespace castiron {

struct DeclaredAxis {
  int64_t extent = -1;  ///< Negative if it is dynamic.
  std::string name;
  /// Axes of one name are tied only within a group; see axis_ties.h.
  int group = 0;
  /// The extents for which the model is right, and one that it was made with, if that is positive.
  Interval range{0, kUnbounded};
  int64_t example = 0;
};

/// An input as the model states it.
struct DeclaredInput {
  std::string name;
  DType dtype = DType::kF32;
  std::optional<std::vector<DeclaredAxis>> axes;  ///< None if even the rank is unknown.
  /// As in op::Input.
  std::optional<Tensor> fallback;
  bool is_optional = false;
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
/// their ranges or their groups differ. An axis without a range may be empty, unless `known_extents` say
/// otherwise.
std::vector<Val> add_inputs(Builder& builder, std::span<const DeclaredInput> inputs,
                            std::span<const ShapeRange> ranges, const KnownExtents& known_extents);

/// The constant that `--constant` puts in place of an input. One value fills the declared shape.
Val fixed_input(Builder& builder, const DeclaredInput& input, std::string_view text);

}  // namespace castiron
