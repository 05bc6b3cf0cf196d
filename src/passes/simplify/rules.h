// The rules of the simplify pass. Each takes a node that has not been added yet, with operands that are
// already simple, and gives its replacement or an empty Val.
#pragma once

#include <optional>
#include <span>

#include "passes/match.h"

namespace castiron {

/// The node, simplified.
Val add_simplified(const Op& op, std::span<const Val> operands);
inline Val add_simplified(const Op& op, std::initializer_list<Val> operands) {
  return add_simplified(op, std::span(operands));
}

Val simplify_view(const Op& op, Val x);
Val gather_as_view(const op::Gather& op, std::span<const Val> operands);
Val sink_broadcasts(const Op& op, std::span<const Val> operands);
/// The identities that change no rounding.
Val simplify_map(const op::Map& op, std::span<const Val> operands);
/// Multiplies by the reciprocal instead, which may change the last bit.
Val simplify_division(Val a, Val b);

/// An int64 tensor whose element is `start + step * i`, where i is its position along `axis`.
struct Sequence {
  Dim start;
  int64_t step = 0;
  int axis = 0;  ///< Means nothing if `step` is 0.

  /// The least and the greatest element of a tensor of `shape` that is not empty.
  std::pair<Dim, Dim> bounds(const Shape& shape) const;
};

std::optional<Sequence> as_sequence(Expr x);

}  // namespace castiron
