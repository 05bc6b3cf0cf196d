#include <cmath>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/regions.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

void require_hard(const Call& call) {
  const std::optional<Tensor> sigma = call.builder().constant_of(call.scalar(5));
  if (!sigma || to_doubles(*sigma)[0] != 0)
    fail_unsupported("soft suppression is not supported; set soft_nms_sigma to 0");
}

Items nms(const Call& call) {
  const bool has_scores = call.op() == "NonMaxSuppressionV5";
  if (has_scores) require_hard(call);
  const Val scores = call.tensor(1, 1);
  const Val overlap =
      call.input_count() > 3 ? call.scalar(3) : scalar_like(scores, call.real("iou_threshold", 0.5));
  const Val least =
      call.input_count() > 4 ? cast(call.scalar(4), scores.dtype()) : scalar_like(scores, -INFINITY);
  const Val kept = take(
      non_max_suppression(unsqueeze(call[0], 0), along(scores, 2, 3), call.scalar(2), overlap, least), 1, 2);
  const Dim count = kept.dim(0);
  const Dim spare = call.flag("pad_to_max_output_size") ? call.dim(2, "the most boxes") - count : 0;
  Items results{pad_axis(cast(kept, DType::kI32), 0, 0, spare)};
  if (has_scores) results.emplace_back(pad_axis(gather(scores, {kept}, 0), 0, 0, spare));
  results.emplace_back(call.builder().dim_value(count, DType::kI32));
  return results;
}

// No size depends on the data: each class is suppressed, and the best that are left fill a fixed list.
Items combined_nms(const Call& call) {
  Builder& builder = call.builder();
  const Val scores = swap_axes(call.tensor(1, 3), 1, 2);
  const Dim batch = scores.dim(0);
  const Dim classes = scores.dim(1);
  const Dim count = scores.dim(2);
  const Val boxes = broadcast_to(swap_axes(call.tensor(0, 4), 1, 2), {batch, classes, count, 4});
  const Dim per_class = call.dim(2, "the most boxes of a class", 1);
  Dim total = call.dim(3, "the most boxes", 1);
  if (call.flag("pad_per_class")) total = min(total, per_class * classes);
  const auto [sorted, order] = top_k(reshape(scores, {batch * classes, 1, count}), 2, count, true);
  const Val kept =
      builder.add(op::Nms{}, {merge_axes(boxes, 0, 2), order, less(call.scalar(5), sorted), call.scalar(4)});
  const Val chosen =
      kept & less_equal(scan(Fn::kAdd, cast(kept, DType::kI64), 2), builder.dim_value(per_class));
  const Shape by_image{batch, classes * count};
  const auto [best, places] =
      top_k(reshape(select(chosen, sorted, -INFINITY), by_image), 1, min(total, classes * count), true);
  const Val valid = less(-INFINITY, best);
  const Val labels = places / builder.dim_value(count);
  Val corners = gather(
      boxes, {iota(builder, batch, 0, 2), labels, gather_elements(reshape(order, by_image), places, 1)}, 0,
      false);
  if (call.flag("clip_boxes", true)) corners = clamp(corners, 0, 1);
  const auto filled = [&](Val mask, Val values) {
    return pad_axis(select(mask, values, 0), 1, 0, total - best.dim(1));
  };
  return {filled(unsqueeze(valid, 2), corners), filled(valid, best), filled(valid, cast(labels, DType::kF32)),
          flatten(reduce(Fn::kAdd, cast(valid, DType::kI32), {1}))};
}

}  // namespace

Operators detection_operators() {
  return {
      {{"CombinedNonMaxSuppression"},
       combined_nms,
       {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"}},
      {{"NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"}, nms},
      {{"NonMaxSuppressionV4"}, nms, {"selected_indices", "valid_outputs"}},
      {{"NonMaxSuppressionV5"},
       nms,
       {"selected_indices", "selected_scores", "valid_outputs"},
       "`soft_nms_sigma` must be 0."},
  };
}

}  // namespace castiron::tensorflow
