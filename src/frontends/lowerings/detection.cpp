#include "frontends/lowerings/detection.h"

#include <cmath>

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

Val boxes_at(Val all, Val classes, Val boxes) {
  const Val set = all.dim(1) == 1 ? scalar_like(classes, 0) : classes;
  return gather(all, {iota(all.builder(), all.dim(0), 0, boxes.rank()), set, boxes}, 0, false);
}

Val checked_boxes(Val boxes, Val scores) {
  const Dim sets = boxes.dim(1) == 1 ? 1 : scores.dim(1);
  return expect_shape(cast(boxes, DType::kF32), {scores.dim(0), sets, scores.dim(2), 4}, "the boxes");
}

// The best of the candidates that are `kept`. All are [batch, candidates].
Detections best_of(Val kept, Val scores, Val classes, Val boxes, const Dim& total) {
  const auto [best, places] = top_k(select(kept, scores, -INFINITY), 1, min(total, scores.dim(1)), true);
  return {less(-INFINITY, best), best, gather_elements(classes, places, 1),
          gather_elements(boxes, places, 1)};
}

// Of each of `boxes` [n, 4] with `box` [4].
Val intersection_over_union(Val boxes, Val box) {
  const auto low = [](Val x) { return minimum(slice(x, -1, 0, 2), slice(x, -1, 2, 2)); };
  const auto high = [](Val x) { return maximum(slice(x, -1, 0, 2), slice(x, -1, 2, 2)); };
  const auto area = [](Val sides) {
    return take(sides, sides.rank() - 1, 0) * take(sides, sides.rank() - 1, 1);
  };
  const Val shared = area(maximum(minimum(high(boxes), high(box)) - maximum(low(boxes), low(box)), 0));
  return select(less(0, shared),
                shared / (area(high(boxes) - low(boxes)) + area(high(box) - low(box)) - shared), 0);
}

}  // namespace

Val non_max_suppression(Val boxes, Val scores, Val most_per_class, Val most_overlap, Val least_score) {
  Builder& builder = boxes.builder();
  boxes = expect_shape(cast(boxes, DType::kF32), {scores.dim(0), scores.dim(2), 4}, "the boxes");
  const auto [sorted, order] = top_k(scores, 2, scores.dim(2), true);
  const Val eligible =
      least_score ? less(least_score, sorted) : full(builder, scores.shape(), 1, DType::kBool);
  const Val kept = builder.add(op::Nms{}, {boxes, order, eligible, cast(most_overlap, DType::kF32)});
  const Val within_limit =
      less_equal(scan(Fn::kAdd, cast(kept, DType::kI64), 2), cast(most_per_class, DType::kI64));
  const Val chosen = true_positions(flatten(kept & within_limit));
  std::vector<Val> columns = unravel(chosen, scores.shape());
  columns[2] = gather(flatten(order), {chosen}, 0, false);
  return stack(columns, 1);
}

Val Detections::counts() const { return flatten(reduce(Fn::kAdd, cast(valid, DType::kI32), {1})); }

Val Detections::corners(Val all) const { return boxes_at(all, classes, boxes); }

Val Detections::filled(Val x, const Dim& places, double fill) const {
  const Val mask = x.rank() > valid.rank() ? unsqueeze(valid, 2) : valid;
  return pad_axis(select(mask, x, fill), 1, 0, places - valid.dim(1), scalar_like(x, fill));
}

Detections suppress_by_class(Val boxes, Val scores, Val least_score, Val most_overlap,
                             const ClassLimits& limits) {
  Builder& builder = scores.builder();
  const Dim count = min(limits.candidates, scores.dim(2));
  const auto [sorted, order] = top_k(scores, 2, count, true);
  const Shape shape = sorted.shape();
  const Val classes = broadcast_to(iota(builder, shape[1], 1, 3), shape);
  const Shape apart{shape[0] * shape[1], 1, count};
  const Val kept =
      builder.add(op::Nms{}, {merge_axes(boxes_at(checked_boxes(boxes, scores), classes, order), 0, 2),
                              broadcast_to(iota(builder, count), apart),
                              reshape(less(least_score, sorted), apart), most_overlap});
  const Val chosen =
      kept & less_equal(scan(Fn::kAdd, cast(kept, DType::kI64), 2), builder.dim_value(limits.per_class));
  const auto by_image = [&](Val x) { return reshape(x, {shape[0], shape[1] * count}); };
  return best_of(by_image(chosen), by_image(sorted), by_image(classes), by_image(order), limits.total);
}

Detections suppress_among_best(Val boxes, Val scores, Val least_score, Val most_overlap,
                               const Dim& candidates, const Dim& total, bool across_classes) {
  Builder& builder = scores.builder();
  const Dim class_count = scores.dim(1);
  const Val all = merge_axes(swap_axes(scores, 1, 2), 1, 3);
  const Dim count = min(candidates, all.dim(1));
  const auto [sorted, order] = top_k(all, 1, count, true);
  const Val classes = map(Fn::kRem, order, dim_like(order, class_count));
  const Val places = order / dim_like(order, class_count);
  Val eligible = unsqueeze(less(least_score, sorted), 1);
  if (!across_classes) eligible = eligible & equal(unsqueeze(classes, 1), iota(builder, class_count, 1, 3));
  const Val kept =
      builder.add(op::Nms{}, {boxes_at(checked_boxes(boxes, scores), classes, places),
                              broadcast_to(iota(builder, count), eligible.shape()), eligible, most_overlap});
  return best_of(squeeze(reduce(Fn::kMax, kept, {1}), 1), sorted, classes, places, total);
}

std::pair<Val, Val> suppress_softly(Val boxes, Val scores, Val most, Val most_overlap, Val least_score,
                                    Val sigma) {
  Builder& builder = scores.builder();
  const DType dtype = scores.dtype();
  // A box that is out of the running has the score -inf. One more of those keeps the vectors from being
  // empty.
  const auto in_the_running = [](Val x, Val least) { return select(less(least, x), x, -INFINITY); };
  const auto any_left = [](Val x) { return reshape(less(-INFINITY, reduce(Fn::kMax, x, {0})), {}); };
  const Val first = pad_axis(in_the_running(widened(scores), widened(least_score)), 0, 0, 1,
                             scalar_like(widened(scores), -INFINITY));
  const Val corners = pad_axis(expect_shape(widened(boxes), {scores.dim(0), 4}, "the boxes"), 0, 0, 1);

  LoopBuilder loop(builder, cast(most, DType::kI64), any_left(first));
  Nested& body = loop.body();
  const auto inside = [&](Val x) { return body.capture(widened(x)); };
  const Val current = loop.carry(first);
  const Val best = reshape(arg_extreme(Fn::kMax, current, 0), {});
  const Val overlap = intersection_over_union(inside(corners), gather(inside(corners), {best}, 0, false));
  const Val is_soft = less(0, inside(sigma));
  const Val lowered =
      select(is_soft, current * map(Fn::kExp, overlap * overlap * (-0.5 / inside(sigma))), current);
  const Val goes =
      equal(iota(body.builder(), current.dim(0)), best) | (~is_soft & less(inside(most_overlap), overlap));
  const Val next = select(goes, -INFINITY, in_the_running(lowered, inside(least_score)));
  const std::vector<Val> chosen =
      loop.finish(any_left(next), {next}, std::vector{best, gather(current, {best}, 0, false)}).stacked;
  return {chosen[0], cast(chosen[1], dtype)};
}

}  // namespace castiron
