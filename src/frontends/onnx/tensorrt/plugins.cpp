// The nodes that exporters write for TensorRT's own plugins, with the meaning that their manuals give.
#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/detection.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// [batch, 1 or classes, n, 4], from [batch, n, 4] or [batch, n, 1 or classes, 4].
Val read_boxes(const Call& call) {
  return cast(call[0].rank() == 3 ? unsqueeze(call[0], 1) : swap_axes(call.tensor(0, 4), 1, 2), DType::kF32);
}

// [batch, classes, n], in which the background cannot be chosen.
Val read_scores(const Call& call, int64_t background, bool are_logits = false) {
  const Val given = cast(call[1].rank() == 4 ? drop_axes(call[1], {3}) : call.tensor(1, 3), DType::kF32);
  const Val scores = swap_axes(are_logits ? map(Fn::kSigmoid, given) : given, 1, 2);
  if (background < 0) return scores;
  return select(equal(iota(call.builder(), scores.dim(1), 1, 3), static_cast<double>(background)), -INFINITY,
                scores);
}

Val threshold(const Call& call, std::string_view name) {
  return call.builder().scalar(call.real(name), DType::kF32);
}

// To turn "at least" into "above".
Val just_below(const Call& call, std::string_view name) {
  return call.builder().scalar(std::nextafter(static_cast<float>(call.real(name)), -INFINITY), DType::kF32);
}

Dim box_count(const Call& call, std::string_view name) {
  if (call.integer(name) < 1) fail_invalid("its {} must be positive, not {}", name, call.integer(name));
  return call.integer(name);
}

// With anchors, a box holds offsets from its anchor.
Val decoded_corners(const Call& call) {
  Val boxes = read_boxes(call);
  const Val anchors = call.has(2) ? unsqueeze(cast(call.tensor(2, 3), DType::kF32), 1) : Val();
  const auto first = [](Val x) { return python_slice(x, 3, 0, 2, 1); };
  const auto second = [](Val x) { return python_slice(x, 3, 2, 4, 1); };
  if (!call.flag("box_coding")) return anchors ? boxes + anchors : boxes;
  const Val center = anchors ? first(boxes) * second(anchors) + first(anchors) : first(boxes);
  const Val size = anchors ? map(Fn::kExp, second(boxes)) * second(anchors) : second(boxes);
  return concat({center - size / 2, center + size / 2}, 3);
}

Items efficient_nms(const Call& call) {
  // The plugin looks no further than this many of an image's best scores.
  constexpr int64_t kCandidates = 5000;
  const Val boxes = decoded_corners(call);
  const Val scores = read_scores(call, call.integer("background_class", -1), call.flag("score_activation"));
  const Dim places = box_count(call, "max_output_boxes");
  const Detections best = suppress_among_best(boxes, scores, just_below(call, "score_threshold"),
                                              just_below(call, "iou_threshold"), max(places, kCandidates),
                                              places, call.flag("class_agnostic"));
  const DType dtype = call[0].dtype();
  return {unsqueeze(best.counts(), 1), cast(best.filled(best.corners(boxes), places), dtype),
          cast(best.filled(best.scores, places), dtype),
          cast(best.filled(best.classes, places), DType::kI32)};
}

Items batched_nms(const Call& call) {
  const Val boxes = read_boxes(call);
  // In Caffe's convention a box in pixels includes its last row and column.
  const bool is_inclusive = !call.flag("isNormalized", true) && call.flag("caffeSemantics", true);
  const Val measured = is_inclusive ? boxes + cast(less(1, iota(call.builder(), 4)), DType::kF32) : boxes;
  const Dim candidates = box_count(call, "topK");
  const Dim places = box_count(call, "keepTopK");
  const Detections best = suppress_by_class(
      measured, read_scores(call, call.integer("backgroundLabelId", -1)), threshold(call, "scoreThreshold"),
      threshold(call, "iouThreshold"), {candidates, candidates, places});
  const Val corners = call.flag("clipBoxes", true) ? clamp(best.corners(boxes), 0, 1) : best.corners(boxes);
  const DType dtype = call[0].dtype();
  return {unsqueeze(best.counts(), 1), cast(best.filled(corners, places), dtype),
          cast(best.filled(best.scores, places), dtype), cast(best.filled(best.classes, places, -1), dtype)};
}

// Each query takes a few bilinear samples from each level of a feature pyramid, whose pixels lie one after
// the other. Samples are laid out as [batch, query, head, level, point].
Val deformable_attention(const Call& call) {
  constexpr int kRank = 5;
  Builder& builder = call.builder();
  const Val pixels = call.tensor(0, 4);
  const Val weights = widened(call.tensor(4, kRank));
  const Val places = expect_shape(widened(call[3]), joined({weights.shape(), {2}}), "the sampling locations");
  const Val sizes = expect_shape(cast(call[1], DType::kI64), {weights.dim(3), 2}, "the spatial shapes");
  const auto by_level = [](Val x) { return along(x, 3, kRank); };
  const Val height = by_level(take(sizes, 1, 0));
  const Val width = by_level(take(sizes, 1, 1));
  const auto taps_along = [&](int coordinate, Val extent) {
    Taps taps = linear_taps(take(places, kRank, coordinate) * cast(extent, places.dtype()) - 0.5);
    for (Tap& tap : taps) {
      const Val inside = minimum(maximum(tap.position, 0), extent - 1);
      tap = {inside, select(equal(inside, tap.position), tap.weight, 0)};
    }
    return taps;
  };
  const Val start = by_level(cast(call[2], DType::kI64));
  const Taps columns = taps_along(0, width);
  Val sum;
  for (const Tap& row : taps_along(1, height)) {
    for (const Tap& column : columns) {
      const Val pixel = start + row.position * width + column.position;
      const Val features = gather(
          pixels, {iota(builder, pixels.dim(0), 0, kRank), pixel, iota(builder, pixels.dim(2), 2, kRank)}, 0,
          false);
      const Val part = widened(features) * unsqueeze(weights * row.weight * column.weight, kRank);
      sum = sum ? sum + part : part;
    }
  }
  return cast(drop_axes(reduce(Fn::kAdd, sum, {3, 4}), {3, 4}), pixels.dtype());
}

}  // namespace

Operators tensorrt_operators() {
  return {
      {"BatchedNMSDynamic_TRT", batched_nms},
      {"BatchedNMS_TRT", batched_nms},
      {"EfficientNMS_TRT", efficient_nms,
       "It chooses among an image's 5,000 best scores, as the plugin does."},
      {"MMCVMultiScaleDeformableAttention", deformable_attention},
      {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention},
  };
}

}  // namespace castiron::onnx
