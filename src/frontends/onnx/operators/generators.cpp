// Constants, ranges and random numbers.
#include <bit>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/random.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

Items constant(const Call& call) {
  Builder& builder = call.builder();
  if (call.has("value")) return {call.constant("value")};
  if (call.has("sparse_value")) return {call.constant("sparse_value")};
  if (call.has("value_int")) return {builder.dim_value(call.integer("value_int"))};
  if (call.has("value_ints")) return {builder.dim_values(to_shape(call.integers("value_ints")))};
  if (call.has("value_float")) return {builder.scalar(call.real("value_float"), DType::kF32)};
  if (!call.has("value_floats")) fail_unsupported("it holds no numbers, and strings are not supported");
  const std::vector<double> values = call.reals("value_floats");
  return {builder.constant(tensor_of_doubles(values, {std::ssize(values)}))};
}

Items constant_of_shape(const Call& call) {
  const Item value = call.has("value") ? call.constant("value") : call.builder().scalar(0, DType::kF32);
  return {{broadcast_to(reshape(value.tensor, {}), call.dims(0, "the extents")), &value.element()}};
}

Val eye_like(const Call& call) {
  Builder& builder = call.builder();
  const Val x = call.tensor(0, 2);
  const Val diagonal = iota(builder, x.dim(1), 1, 2) - iota(builder, x.dim(0), 0, 2);
  return cast(equal(diagonal, builder.dim_value(call.integer("k", 0))), call.dtype("dtype", x.dtype()));
}

using Distribution = Val (*)(Val stream, const Shape& shape, uint64_t seed);

Val draw(const Call& call, Distribution distribution, const Shape& shape) {
  if (call.has("seed")) {
    const double seed = call.real("seed");
    return distribution(call.iteration(), shape, std::bit_cast<uint64_t>(seed));
  }
  return distribution(call.iteration(), shape, call.next_serial() + 1);
}

Val uniform(const Call& call, const Shape& shape, DType fallback) {
  const double low = call.real("low", 0);
  return cast(draw(call, random_uniform, shape) * (call.real("high", 1) - low) + low,
              call.dtype("dtype", fallback));
}

Val normal(const Call& call, const Shape& shape, DType fallback) {
  const Val values = draw(call, random_normal, shape) * call.real("scale", 1) + call.real("mean", 0);
  return cast(values, call.dtype("dtype", fallback));
}

Val bernoulli(const Call& call) {
  const Val odds = call[0];
  return cast(less(draw(call, random_uniform, odds.shape()), cast(odds, DType::kF32)),
              call.dtype("dtype", odds.dtype()));
}

Val multinomial(const Call& call) {
  const Val logits = cast(call.tensor(0, 2), DType::kF32);
  const Val bounds = unsqueeze(scan(Fn::kAdd, map(Fn::kExp, logits - reduce(Fn::kMax, logits, {1})), 1), 1);
  const Val points = draw(call, random_uniform, {logits.dim(0), call.integer("sample_size", 1), 1});
  const Val passed = less_equal(bounds, points * reduce(Fn::kMax, bounds, {2}));
  return cast(squeeze(reduce(Fn::kAdd, cast(passed, DType::kI32), {2}), 2), call.dtype("dtype", DType::kI32));
}

Items dropout(const Call& call) {
  Builder& builder = call.builder();
  const Val x = call[0];
  const DType mask_type = call.opset() < 10 ? x.dtype() : DType::kBool;
  if (!call.has(2) || builder.known_dims(call[2]) == Shape{0})
    return {x, full(builder, x.shape(), 1, mask_type)};
  const Val given = call.has(1) ? cast(call.scalar(1), DType::kF32) : builder.scalar(0.5, DType::kF32);
  const Val ratio = select(call.scalar(2), given, 0);
  const Val kept = less_equal(ratio, draw(call, random_uniform, x.shape()));
  return {select(kept, x * cast(1 / (1 - ratio), x.dtype()), 0), kept};
}

constexpr std::string_view kRepeats = "Every run of a plan draws the same numbers, on every device.";

}  // namespace

Operators generator_operators() {
  return {
      {"Bernoulli", bernoulli, kRepeats},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout, "Drops elements only where the `training_mode` input says so."},
      {"EyeLike", eye_like},
      {"Multinomial", multinomial, kRepeats},
      {"RandomNormal", [](const Call& c) { return normal(c, to_shape(c.integers("shape")), DType::kF32); },
       kRepeats},
      {"RandomNormalLike", [](const Call& c) { return normal(c, c[0].shape(), c[0].dtype()); }, kRepeats},
      {"RandomUniform", [](const Call& c) { return uniform(c, to_shape(c.integers("shape")), DType::kF32); },
       kRepeats},
      {"RandomUniformLike", [](const Call& c) { return uniform(c, c[0].shape(), c[0].dtype()); }, kRepeats},
      {"Range", [](const Call& c) { return arange(c.scalar(0), c.scalar(1), c.scalar(2)); }},
  };
}

}  // namespace castiron::onnx
