// Scaled dot-product attention and rotary embedding, in the primitives that the passes fuse. Tensors are laid
// out as [batch, heads, length, features].
#pragma once

#include <optional>

#include "ir/math.h"

namespace castiron {

/// From [batch, length, heads * features], and back.
Val split_heads(Val x, const Dim& heads);
Val join_heads(Val x);

/// How queries and keys become scores, which are [batch, heads, queries, keys].
struct Scoring {
  /// By default, one over the root of the features.
  std::optional<double> scale;
  /// If it is positive, a score becomes soft_cap * tanh(score / soft_cap), before any mask.
  double soft_cap = 0;
  /// Either may be empty. They are broadcast to the scores.
  Val bias, visible;
  /// Whether a query might see no key at all. It then gives zeros.
  bool may_hide_all = false;
  /// The type of the scores, if they must be wider than the queries.
  std::optional<DType> dtype;

  void add_bias(Val more) { bias = bias ? bias + more : more; }
  void restrict_to(Val keys) { visible = visible ? visible & keys : keys; }
};

struct Attended {
  Val result;
  /// The scores as multiplied, capped and masked, and their softmax. Reading one prevents the fusion.
  Val scores, capped, masked, weights;
};

/// Several heads of the queries may share one of the keys and the values.
Attended attend(Val queries, Val keys, Val values, const Scoring& scoring);

/// Turns pairs of features by angles whose cosines and sines are [batch, length, pairs]. The pairs are
/// neighbours if `interleaved`, and else `pairs` apart. Features beyond them stay as they are.
Val rotate(Val x, Val cosines, Val sines, const Dim& pairs, bool interleaved);

}  // namespace castiron
