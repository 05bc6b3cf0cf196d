#include <cmath>

#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/detection.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

bool is_soft(const Call& call) {
  if (call.op() != "NonMaxSuppressionV5") return false;
  const std::optional<Tensor> sigma = call.builder().constant_of(call.scalar(5));
  return !sigma || to_doubles(*sigma)[0] != 0;
}

// The positions of the chosen boxes, and their scores.
std::pair<Val, Val> choose_boxes(const Call& call) {
  const Val scores = call.tensor(1, 1);
  const Val overlap =
      call.input_count() > 3 ? call.scalar(3) : scalar_like(scores, call.real("iou_threshold", 0.5));
  const Val least =
      call.input_count() > 4 ? cast(call.scalar(4), scores.dtype()) : scalar_like(scores, -INFINITY);
  if (is_soft(call)) return suppress_softly(call[0], scores, call.scalar(2), overlap, least, call.scalar(5));
  const Val kept = take(
      non_max_suppression(unsqueeze(call[0], 0), along(scores, 2, 3), call.scalar(2), overlap, least), 1, 2);
  return {kept, gather(scores, {kept}, 0)};
}

Items nms(const Call& call) {
  const auto [kept, scores] = choose_boxes(call);
  const Dim count = kept.dim(0);
  const Dim spare = call.flag("pad_to_max_output_size") ? call.dim(2, "the most boxes") - count : 0;
  Items results{pad_axis(cast(kept, DType::kI32), 0, 0, spare)};
  if (call.op() == "NonMaxSuppressionV5") results.emplace_back(pad_axis(scores, 0, 0, spare));
  results.emplace_back(call.builder().dim_value(count, DType::kI32));
  return results;
}

Items combined_nms(const Call& call) {
  const Val scores = swap_axes(call.tensor(1, 3), 1, 2);
  const Val boxes = swap_axes(call.tensor(0, 4), 1, 2);
  const Dim per_class = call.dim(2, "the most boxes of a class", 1);
  Dim total = call.dim(3, "the most boxes", 1);
  if (call.flag("pad_per_class")) total = min(total, per_class * scores.dim(1));
  const Detections best =
      suppress_by_class(boxes, scores, call.scalar(5), call.scalar(4), {scores.dim(2), per_class, total});
  const Val corners = call.flag("clip_boxes", true) ? clamp(best.corners(boxes), 0, 1) : best.corners(boxes);
  return {best.filled(corners, total), best.filled(best.scores, total),
          best.filled(cast(best.classes, DType::kF32), total), best.counts()};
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
       "Soft suppression is a loop over the chosen boxes, which on a GPU waits for each."},
  };
}

}  // namespace castiron::tensorflow
