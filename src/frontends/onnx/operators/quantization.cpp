#include "frontends/onnx/operators/quantization.h"

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/quantization.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/convolution.h"

namespace castiron::onnx {
namespace {

// The scale and zero point of QuantizeLinear and DequantizeLinear, which may be given for blocks.
QuantizationParameters parameters_of(const Call& call) {
  const Val x = call[0];
  const int64_t block = call.integer("block_size", 0);
  const int64_t axis = call.integer("axis", 1);
  if (block <= 0 || product(call[1].shape()) == 1)
    return {by_axis(call[1], axis, x.rank()), by_axis(call.optional(2), axis, x.rank())};
  const int blocked = normalize_axis(axis, x.rank());
  Shape shape = x.shape();
  shape[blocked] = ceil_div(shape[blocked], block);
  const auto checked = [&](Val parameter) {
    if (!parameter || product(parameter.shape()) == 1) return by_axis(parameter, axis, x.rank());
    return expect_shape(parameter, shape, "the scales and zero points");
  };
  return {checked(call[1]), checked(call.optional(2)), blocked, block};
}

Rounding rounding_to(const ElementType& type, bool saturate) {
  if (!is_float(type.dtype)) return to_integers(finite_range(type), type.dtype);
  return [&type, saturate](Val scaled, Val zero) {
    return cast_to(zero ? scaled + cast(zero, scaled.dtype()) : scaled, type, saturate);
  };
}

Items quantize_linear(const Call& call) {
  const int64_t code = call.integer("output_dtype", 0);
  const ElementType& fallback = code != 0 ? element_type(code) : element_type(DType::kU8);
  const ElementType& type = call.has(2) ? call.element(2) : fallback;
  const DType precision =
      call.dtype("precision", call[0].dtype() == call[1].dtype() ? call[1].dtype() : DType::kF32);
  const bool saturate = !is_float(type.dtype) || call.flag("saturate", true);
  return {{quantize(cast(call[0], precision), parameters_of(call), rounding_to(type, saturate)), &type}};
}

Items dequantize_linear(const Call& call) {
  const bool narrow_scale = call.element(1).narrow_bits != 0;

  const DType dtype = call.dtype("output_dtype", narrow_scale ? DType::kF32 : call[1].dtype());
  return {{dequantize(call[0], parameters_of(call), dtype), &element_type(dtype)}};
}

Items dynamic_quantize_linear(const Call& call) {
  const Quantized y = quantize_dynamically(call[0]);
  return {y.steps, y.scale, y.zero};
}

// The operands are inputs 0 and `b`, and each has its zero point two places later.
Val integer_matmul(const Call& call, int b) {
  const auto operand = [&](int input, int axis) {
    const Val zero = by_axis(call.optional(input + 2), axis, 2);
    const Val x = call[input];
    return is_float(x.dtype()) ? dequantize(x, {scalar_like(x, 1), zero}) : without_zero_point(x, zero);
  };
  const Val left = operand(0, 0);
  return matmul(left, operand(b, 1));
}

Val integer_convolution(const Call& call, int w, Val bias) {
  const Val x = without_zero_point(call[0], by_axis(call.optional(2), 1, call[0].rank()));
  return import_convolution(
      call, x, without_zero_point(call[w], by_axis(call.optional(w + 2), 0, call[w].rank())), bias);
}

// The QLinear operators have their scales at 1, 4 and 6, and the result's zero point at 7.
Items requantize(const Call& call, Val sums, int first_axis, int second_axis) {
  const auto scale = [&](int input, int axis) {
    return cast(by_axis(call[input], axis, sums.rank()), DType::kF32);
  };
  const Val steps =
      cast(sums, DType::kF32) * (scale(1, first_axis) * scale(4, second_axis) / scale(6, second_axis));
  const Val zero = by_axis(call[7], second_axis, sums.rank());
  const ElementType& type = call.element(7);
  return {{quantize(steps, {scalar_like(steps, 1), zero}, rounding_to(type, true)), &type}};
}

}  // namespace

Val by_axis(Val parameter, int64_t axis, int rank) {
  if (!parameter) return {};
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, normalize_axis(axis, rank), rank) : parameter;
}

Quantized quantize_dynamically(Val x) {
  constexpr std::pair<double, double> kRange{0, 255};
  const auto extreme = [&](Fn fn) {
    return map(fn, reshape(reduce(fn, x, axis_range(0, x.rank())), {}), scalar_like(x, 0));
  };
  const Val least = extreme(Fn::kMin);
  const Val spread = extreme(Fn::kMax) - least;
  const Val scale = select(equal(spread, 0), 1, spread / kRange.second);
  const Rounding rounding = to_integers(kRange, DType::kU8);
  const Val zero = quantize(-least, {scale}, rounding);
  return {quantize(x, {scale, zero}, rounding), scale, zero};
}

Val matmul_to_floats(const Quantized& a, const Quantized& b) {
  const Val left = without_zero_point(a.steps, by_axis(a.zero, 0, 2));
  const Val sums = matmul(left, without_zero_point(b.steps, by_axis(b.zero, 0, 1)));
  const Val scale = widened(by_axis(a.scale, 0, 2)) * widened(by_axis(b.scale, 0, 1));
  return cast(cast(sums, DType::kF32) * scale, a.scale.dtype());
}

Operators quantization_operators() {
  return {
      {"ConvInteger", [](const Call& c) { return integer_convolution(c, 1, {}); }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", [](const Call& c) { return integer_matmul(c, 1); }},
      {"QLinearConv",
       [](const Call& c) { return requantize(c, integer_convolution(c, 3, c.optional(8)), 1, 1); }},
      {"QLinearMatMul", [](const Call& c) { return requantize(c, integer_matmul(c, 3), -2, -1); }},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace castiron::onnx
