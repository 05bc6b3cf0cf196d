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

RandomSite site_of(const Call& call) {
  if (call.has("seed")) return {call.iteration(), std::bit_cast<uint64_t>(call.real("seed")), true};
  return {call.iteration(), call.next_serial()};
}

Val uniform(const Call& call, const Shape& shape, DType fallback) {
  const double low = call.real("low", 0);
  return cast(random_uniform(site_of(call), shape) * (call.real("high", 1) - low) + low,
              call.dtype("dtype", fallback));
}

Val normal(const Call& call, const Shape& shape, DType fallback) {
  const Val values = random_normal(site_of(call), shape) * call.real("scale", 1) + call.real("mean", 0);
  return cast(values, call.dtype("dtype", fallback));
}

Val bernoulli(const Call& call) {
  const Val odds = call[0];
  return cast(less(random_uniform(site_of(call), odds.shape()), cast(odds, DType::kF32)),
              call.dtype("dtype", odds.dtype()));
}

Val multinomial(const Call& call) {
  return cast(random_classes(site_of(call), call.tensor(0, 2), call.integer("sample_size", 1)),
              call.dtype("dtype", DType::kI32));
}

Items dropout(const Call& call) {
  Builder& builder = call.builder();
  const Val x = call[0];
  const DType mask_type = call.opset() < 10 ? x.dtype() : DType::kBool;
  if (!call.has(2) || builder.known_dims(call[2]) == Shape{0})
    return {x, full(builder, x.shape(), 1, mask_type)};
  const Val given = call.has(1) ? cast(call.scalar(1), DType::kF32) : builder.scalar(0.5, DType::kF32);
  const Val ratio = select(call.scalar(2), given, 0);
  const Val kept = less_equal(ratio, random_uniform(site_of(call), x.shape()));
  return {select(kept, x * cast(1 / (1 - ratio), x.dtype()), 0), kept};
}

}  // namespace

Operators generator_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout, "Drops elements only where the `training_mode` input says so."},
      {"EyeLike", eye_like},
      {"Multinomial", multinomial},
      {"RandomNormal", [](const Call& c) { return normal(c, to_shape(c.integers("shape")), DType::kF32); }},
      {"RandomNormalLike", [](const Call& c) { return normal(c, c[0].shape(), c[0].dtype()); }},
      {"RandomUniform", [](const Call& c) { return uniform(c, to_shape(c.integers("shape")), DType::kF32); }},
      {"RandomUniformLike", [](const Call& c) { return uniform(c, c[0].shape(), c[0].dtype()); }},
      {"Range", [](const Call& c) { return arange(c.scalar(0), c.scalar(1), c.scalar(2)); }},
  };
}

}  // namespace castiron::onnx
