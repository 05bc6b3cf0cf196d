#include "frontends/lowerings/attention.h"

#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {

Val split_heads(Val x, const Dim& heads) {
  if (heads.range().max < 1) fail_invalid("it cannot have {} heads", heads.to_string());
  return swap_axes(split_axis(x, 2, {heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Val join_heads(Val x) { return merge_axes(swap_axes(x, 1, 2), 2, 4); }

Attended attend(Val queries, Val keys, Val values, const Scoring& scoring) {
  const double cap = scoring.soft_cap;
  // The fused kernels keep the scores in float32. Scores that are stored must be as wide.
  const DType dtype = scoring.dtype.value_or(cap > 0 ? register_type(queries.dtype()) : queries.dtype());
  const Val q = cast(queries, dtype);
  const Shape shape{q.dim(0), q.dim(1), q.dim(2), keys.dim(2)};
  const auto for_each_head = [&](Val x, const Dim& width, std::string_view what) {
    const Val repeated = repeat_each(x, 1, floor_div(q.dim(1), x.dim(1)));
    return cast(expect_shape(repeated, {shape[0], shape[1], shape[3], width}, what), dtype);
  };
  const Val k = for_each_head(keys, q.dim(3), "the keys");
  const Val v = for_each_head(values, values.dim(3), "the values");
  const Val scale = scoring.scale ? scalar_like(q, *scoring.scale)
                                  : cast(map(Fn::kRsqrt, dim_like(widened(q), q.dim(3))), dtype);
  Attended all;
  all.scores = matmul(q * scale, swap_axes(k, 2, 3));
  all.capped = cap > 0 ? map(Fn::kTanh, all.scores / cap) * cap : all.scores;
  all.masked = scoring.bias ? all.capped + broadcast_to(cast(scoring.bias, dtype), shape) : all.capped;
  if (scoring.visible) all.masked = select(broadcast_to(scoring.visible, shape), all.masked, -INFINITY);
  all.weights = softmax(all.masked, {3});
  if (scoring.may_hide_all) all.weights = select(map(Fn::kIsNan, all.weights), 0, all.weights);
  all.result = cast(matmul(all.weights, v), queries.dtype());
  return all;
}

Val rotate(Val x, Val cosines, Val sines, const Dim& pairs, bool interleaved) {
  cosines = unsqueeze(cosines, 1);
  sines = unsqueeze(sines, 1);
  x.builder().require(is_less(2 * pairs, x.dim(3) + 1), "it cannot rotate {} of a head's {} features",
                      {2 * pairs, x.dim(3)});
  const std::vector<Val> parts = split(x, 3, {2 * pairs, x.dim(3) - 2 * pairs});
  const Val real = slice(parts[0], 3, 0, pairs, interleaved ? 2 : 1);
  const Val imaginary = interleaved ? slice(parts[0], 3, 1, pairs, 2) : slice(parts[0], 3, pairs, pairs);
  const std::vector<Val> turned{cosines * real - sines * imaginary, sines * real + cosines * imaginary};
  return concat({interleaved ? merge_axes(stack(turned, 4), 3, 5) : concat(turned, 3), parts[1]}, 3);
}

}  // namespace castiron
