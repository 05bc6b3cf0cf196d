#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/quantization.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

int channel_axis(const Call& call) {
  return normalize_axis(call.text("data_format").starts_with("NC") ? 1 : -1, call[0].rank());
}

Val add_bias(const Call& call) {
  return call[0] + along(call.tensor(1, 1), channel_axis(call), call[0].rank());
}

Items batch_norm(const Call& call) {
  const Val x = call[0];
  const int axis = channel_axis(call);
  const auto by_channel = [&](Val values) { return along(values, axis, x.rank()); };
  const auto apply = [&](Val average, Val variance) {
    const Val factor = call[1] * map(Fn::kRsqrt, variance + call.real("epsilon", 1e-4));
    return cast((cast(x, factor.dtype()) - by_channel(average)) * by_channel(factor) + by_channel(call[2]),
                x.dtype());
  };
  const Item reserved = Item::unusable("the reserved outputs of a batch norm are only for training");
  if (!call.flag("is_training", true))
    return {apply(call[3], call[4]), call[3], call[4], reserved, reserved, reserved};
  call.ignore_inputs(4);
  std::vector<int> others = axis_range(0, x.rank());
  std::erase(others, axis);
  const Val wide = cast(x, call[1].dtype());
  const Val average = flatten(mean(wide, others));
  const Val centered = wide - by_channel(average);
  const Val variance = flatten(mean(centered * centered, others));
  const Dim count = floor_div(product(x.shape()), x.dim(axis));
  const Val unbiased = variance * dim_like(wide, count) / dim_like(wide, max(count - 1, 1));
  const double rate = call.real("exponential_avg_factor", 1);
  const auto running = [&](int input, Val now) {
    return rate == 1 ? now : call[input] * (1 - rate) + now * rate;
  };
  return {apply(average, variance), running(3, average), running(4, unbiased), reserved, reserved, reserved};
}

Val global_batch_norm(const Call& call) {
  const Val factor = map(Fn::kRsqrt, call[2] + call.real("variance_epsilon", 0));
  const Val gamma = call[4];
  return (call[0] - call[1]) * (call.flag("scale_after_normalization") ? factor * gamma : factor) + call[3];
}

Val local_response(const Call& call) {
  const Val x = widened(call.tensor(0, 4));
  const int64_t radius = call.integer("depth_radius", 5);
  if (radius < 0 || radius > INT32_MAX) fail_invalid("the radius cannot be {}", radius);
  const Val energy =
      squeeze(reduce(Fn::kAdd, window(pad_axis(x * x, 3, radius, radius), {{3, 2 * radius + 1}}), {4}), 4);
  const Val scale =
      power(energy * call.real("alpha", 1) + call.real("bias", 1), scalar_like(x, -call.real("beta", 0.5)));
  return cast(x * scale, call[0].dtype());
}

Items cross_entropy(const Call& call) {
  Val logits = call.tensor(0, 2);
  const bool sparse = call.op().starts_with("Sparse");
  if (!sparse)
    logits = broadcast_to(logits, broadcast_shapes(call.builder(), logits.shape(), call[1].shape()));
  const Val logs = log_softmax(logits, {1});
  const Val labels = sparse ? cast(one_hot(call.tensor(1, 1), logits.dim(1), 1), logits.dtype()) : call[1];
  const Val picked =
      sparse ? gather_elements(logs, unsqueeze(call[1], 1), 1) : reduce(Fn::kAdd, logs * labels, {1});
  return {-flatten(picked), softmax(logits, {1}) - labels};
}

// The range is nudged so that zero is one of the steps.
Val fake_quantize(const Call& call) {
  const Val x = call[0];
  const bool has_inputs = call.input_count() > 1;
  const Val least = has_inputs ? call[1] : scalar_like(x, call.real("min", -6));
  const Val most = has_inputs ? call[2] : scalar_like(x, call.real("max", 6));
  const double first = call.flag("narrow_range") ? 1 : 0;
  const double last = std::exp2(call.integer("num_bits", 8)) - 1;
  const Val scale = (most - least) / (last - first);
  // TensorFlow rounds halves up, where op::Quantize rounds them to even, so its steps are spelled out.
  call.builder().set_quantizes(true);
  const Val zero = map(Fn::kFloor, clamp(first - least / scale, first, last) + 0.5);
  const Val low = (first - zero) * scale;
  const Val inside = minimum(maximum(x, low), (last - zero) * scale);
  const Val inverse = (last - first) / (most - least);
  const Val steps = map(Fn::kFloor, (inside - low) * inverse - map(Fn::kFloor, 0.5 - low * inverse) + 0.5);
  call.builder().set_quantizes(false);
  if (last <= 255 && x.dtype() == DType::kF32)
    return dequantize(saturate(steps + zero, DType::kU8), {scale, saturate(zero, DType::kU8)});
  return select(equal(least, 0) & equal(most, 0), 0, steps * scale);
}

}  // namespace

Operators layer_operators() {
  return {
      {{"BatchNormWithGlobalNormalization"}, global_batch_norm},
      {{"BiasAdd", "BiasAddV1"}, add_bias},
      {{"FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"},
       fake_quantize,
       "GEMMs of such tensors run on 8-bit kernels."},
      {{"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"},
       batch_norm,
       {"y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"}},
      {{"LRN"}, local_response},
      {{"LogSoftmax"}, [](const Call& c) { return log_softmax(c[0], {normalize_axis(-1, c[0].rank())}); }},
      {{"Softmax"}, [](const Call& c) { return softmax(c[0], {normalize_axis(-1, c[0].rank())}); }},
      {{"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"},
       cross_entropy,
       {"loss", "backprop"}},
  };
}

}  // namespace castiron::tensorflow
