#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

double epsilon(const Call& call) { return call.real("epsilon", 1e-5F); }

// A vector has one value for each channel; anything larger covers the axes after it too.
Val by_channel(Val parameter, Val x) {
  return cast(parameter.rank() > 1 ? parameter : along(parameter, std::min(1, x.rank() - 1), x.rank()),
              x.dtype());
}

Val scale_and_shift(const Call& call, Val y) { return y * by_channel(call[1], y) + by_channel(call[2], y); }

Val variance(Val x, const std::vector<int>& axes) {
  const Val centered = x - mean(x, axes);
  return mean(centered * centered, axes);
}

Items batch_normalization(const Call& call) {
  const Val x = call[0];
  const auto apply = [&](Val average, Val spread) {
    const Val factor =
        widened(call[1]) * cast(map(Fn::kRsqrt, widened(spread) + epsilon(call)), widened(call[1]).dtype());
    return (x - by_channel(average, x)) * by_channel(factor, x) + by_channel(call[2], x);
  };
  if (!call.flag("training_mode")) {
    if (call.wants(1)) fail_unsupported("it is in training mode; export the model in evaluation mode");
    return {apply(call[3], call[4])};
  }
  std::vector<int> axes = axis_range(2, x.rank());
  axes.insert(axes.begin(), 0);
  const Val average = flatten(mean(widened(x), axes));
  const Val spread = flatten(variance(widened(x), axes));
  const double momentum = call.real("momentum", 0.9);
  const auto running = [&](Val old, Val now) {
    return old * momentum + cast(now, old.dtype()) * (1 - momentum);
  };
  return {apply(average, spread), running(call[3], average), running(call[4], spread)};
}

// PyTorch exports a group norm as a Reshape and this operator, with ones and zeros that are no weights of the
// model's. Left refittable, they would cost its kernels their vectors.
void fix_if_filled_with(Val parameter, double value) {
  const auto* constant = parameter.node().as<op::Constant>();
  if (constant == nullptr || !constant->weight.is_refittable()) return;
  if (std::ranges::all_of(to_doubles(constant->weight.current_elements()),
                          [&](double each) { return each == value; }))
    constant->weight.recipe().fix();
}

Val instance_normalization(const Call& call) {
  if (call[0].rank() == 3 && call[0].node().is<op::Reshape>()) {
    fix_if_filled_with(call[1], 1);
    fix_if_filled_with(call[2], 0);
  }
  return scale_and_shift(call, normalize(call[0], {axis_range(2, call[0].rank()), epsilon(call)}));
}

Val group_normalization(const Call& call) {
  const Val x = call[0];
  const int64_t groups = call.integer("num_groups");
  const Val grouped = split_axis(x, 1, {groups, floor_div(x.dim(1), groups)});
  const Val y = normalize(grouped, {axis_range(2, grouped.rank()), epsilon(call)});
  // Opset 18 has a scale for each group, and later ones for each channel.
  if (call.opset() < 21 && call[1].shape() == Shape{groups})
    return reshape(scale_and_shift(call, y), x.shape());
  return scale_and_shift(call, reshape(y, x.shape()));
}

std::vector<int> trailing_axes(const Call& call) {
  return axis_range(normalize_axis(call.integer("axis", -1), call[0].rank()), call[0].rank());
}

Items layer_normalization(const Call& call) {
  const std::vector<int> axes = trailing_axes(call);
  Val y = normalize(call[0], {axes, epsilon(call)}) * call[1];
  if (call.has(2)) y = y + call[2];
  if (!call.wants(1) && !call.wants(2)) return {y};
  const Val x = widened(call[0]);
  const DType stash = call.dtype("stash_type", DType::kF32);
  return {y, cast(mean(x, axes), stash), cast(map(Fn::kRsqrt, variance(x, axes) + epsilon(call)), stash)};
}

Val rms_normalization(const Call& call) {
  return cast(normalize(call[0], {trailing_axes(call), epsilon(call), false}), call[1].dtype()) * call[1];
}

Val mean_variance_normalization(const Call& call) {
  const Val x = widened(call[0]);
  std::vector<int> axes =
      normalize_axes(call.has("axes") ? call.integers("axes") : std::vector<int64_t>{0, 2, 3}, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Val deviation = map(Fn::kSqrt, variance(x, axes)) + call.real("epsilon", 1e-9);
  return cast((x - mean(x, axes)) / deviation, call[0].dtype());
}

// Dividing by the largest magnitude first keeps the squares from overflowing or vanishing. A vector of zeros
// stays so.
Val lp_normalization(const Call& call) {
  const Val x = widened(call[0]);
  const std::vector<int> axes{normalize_axis(call.integer("axis", -1), x.rank())};
  const Val largest = reduce(Fn::kMax, map(Fn::kAbs, x), axes);
  const Val scaled = x / select(less(0, largest) & less(largest, INFINITY), largest, 1);
  const Val norm = lp_norm(scaled, axes, call.integer("p", 2));
  return cast(scaled / select(equal(norm, 0), 1, norm), call[0].dtype());
}

Val local_response_normalization(const Call& call) {
  const Val x = widened(call[0]);
  const int64_t size = call.integer("size");
  if (size < 1 || x.rank() < 2) fail_invalid("it needs a positive size, and an input with channels");
  const Val neighbours = window(pad_axis(x * x, 1, (size - 1) / 2, size / 2), {{1, size}});
  const Val base =
      squeeze(mean(neighbours, {x.rank()}), -1) * call.real("alpha", 1e-4) + call.real("bias", 1);
  return cast(x * power(base, scalar_like(x, -call.real("beta", 0.75))), call[0].dtype());
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization, "Training mode needs opset 14."},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
  };
}

}  // namespace castiron::onnx
