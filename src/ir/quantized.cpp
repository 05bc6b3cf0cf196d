#include "ir/quantized.h"

#include <algorithm>
#include <utility>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/rewrite.h"

namespace castiron {
namespace {

constexpr int64_t kHalfRange = 128;

std::optional<double> number_of(Val x) {
  const std::optional<Tensor> value = x ? x.builder().constant_of(x) : scalar_tensor(0, DType::kI32);
  return value ? std::optional(to_doubles(*value)[0]) : std::nullopt;
}

// int8 weights, with the zero points that remain and the sums of the steps less those.
struct SignedWeights {
  SignedWeights(const QuantizedWeights& weights, bool by_rows) : steps(DType::kI8, weights.steps.shape()) {
    const int64_t count = by_rows ? steps.shape().front() : steps.shape().back();
    const int64_t depth = steps.size() / count;
    const Tensor wide = converted(weights.steps, DType::kI16);
    const std::span<const int16_t> source = wide.values<int16_t>();
    const auto for_each = [&](auto visit) {
      for (int64_t line = 0, i = 0; line < (by_rows ? count : depth); ++line) {
        for (int64_t j = 0; j < (by_rows ? depth : count); ++j) visit(i++, by_rows ? line : j);
      }
    };
    zeros.assign(weights.zeros.begin(), weights.zeros.end());
    zeros.resize(count);
    sums.resize(count);
    bool fits = true;
    for_each([&](int64_t i, int64_t column) {
      const double step = source[i] - zeros[column];
      fits = fits && step >= -kHalfRange && step < kHalfRange;
      sums[column] += step;
    });
    const double shift = weights.steps.dtype() == DType::kU8 ? kHalfRange : 0;
    const std::span<int8_t> result = steps.values<int8_t>();
    for_each([&](int64_t i, int64_t column) {
      result[i] = static_cast<int8_t>(source[i] - (fits ? zeros[column] : shift));
    });
    for (double& zero : zeros) zero -= shift;
    if (fits) zeros.clear();
  }

  Tensor steps;
  std::vector<double> zeros, sums;
};

Val per_column(const Op& gemm, Val like, std::span<const double> values, DType dtype) {
  std::vector<int64_t> shape(like.rank(), 1);
  shape[std::holds_alternative<op::Conv>(gemm) ? 1 : like.rank() - 1] = std::ssize(values);
  return like.builder().constant(tensor_of_doubles(values, std::move(shape), dtype));
}

Val multiply(const Op& gemm, Val x, const Tensor& weights, const std::string& name = "") {
  Builder& builder = x.builder();
  if (std::holds_alternative<op::Conv>(gemm)) return builder.add(gemm, {x, builder.constant(weights, name)});
  std::vector<int64_t> own(x.rank() - 2, 1);
  own.insert(own.end(), weights.shape().begin(), weights.shape().end());
  Shape whole = x.shape();
  whole.end()[-2] = own.end()[-2];
  whole.back() = own.back();
  return builder.add(gemm, {x, broadcast_to(builder.constant(weights.reshaped(own), name), whole)});
}

// The sum of the steps that each result reads.
Val window_sums(const Op& gemm, Val x, std::vector<int64_t> shape) {
  const auto* conv = std::get_if<op::Conv>(&gemm);
  if (conv == nullptr) return reduce(Fn::kAdd, cast(x, DType::kI32), {x.rank() - 1});
  if (conv->groups == 1) shape[0] = 1;
  const std::vector<int64_t> strides(shape.size());
  return multiply(gemm, x, strided_copy(scalar_tensor(1, DType::kI8), std::move(shape), strides));
}

}  // namespace

Quantized quantize(Val x, double scale, int64_t zero, DType dtype) {
  Builder& builder = x.builder();
  const Val scaled = x * (1 / scale);
  const auto shift = static_cast<double>(zero);
  return {saturate(zero != 0 ? scaled + shift : scaled, dtype), builder.scalar(scale, DType::kF32),
          zero != 0 ? builder.scalar(shift, DType::kF32) : Val()};
}

Val dequantize(const Quantized& x) {
  const Val steps = cast(x.steps, DType::kF32);
  return (x.zero ? steps - cast(x.zero, DType::kF32) : steps) * x.scale;
}

Quantized with_plain_zero(Quantized x) {
  const std::optional<double> zero = number_of(x.zero);
  const bool is_signed = x.steps.dtype() == DType::kI8;
  if (zero == 0) return {x.steps, x.scale, {}};
  if (zero != (is_signed ? -kHalfRange : kHalfRange)) return x;
  if (x.steps.node().as_composite<op::Quantize>() != nullptr) {
    // Its last step, the saturation, can do the shift for nothing.
    const std::shared_ptr<const Graph> body = x.steps.node().as<op::Composite>()->body;
    std::vector<Val> operands;
    for (const ValueId input : x.steps.node().inputs) operands.emplace_back(x.steps.builder(), input);
    x.steps = inline_graph(x.steps.builder(), *body, operands)[0];
  }
  const DType other = is_signed ? DType::kU8 : DType::kI8;
  const Val floats = x.steps.node().is_map(Fn::kSaturate) ? x.steps.operand(0) : Val();
  return {floats ? saturate(floats - *zero, other) : cast(cast(x.steps, DType::kI32) - *zero, other),
          x.scale,
          {}};
}

Val integer_gemm(const Op& gemm, const Quantized& x, const QuantizedWeights& weights, DType dtype) {
  Op own = gemm;
  auto* conv = std::get_if<op::Conv>(&own);
  const SignedWeights w(weights, conv != nullptr);
  Quantized input = with_plain_zero(x);
  if (conv != nullptr && input.zero) {
    Shape before{0, 0};
    Shape after{0, 0};
    for (Dim& amount : conv->before) before.push_back(std::exchange(amount, 0));
    for (Dim& amount : conv->after) after.push_back(std::exchange(amount, 0));
    input.steps = pad(input.steps, before, after, cast(input.zero, input.steps.dtype()));
  }
  // The GEMM comes last, so that its epilogue can take all that follows.
  const Val totals = w.zeros.empty() ? Val() : window_sums(own, input.steps, w.steps.shape());
  Val sums = multiply(own, input.steps, w.steps, weights.name);
  if (totals) sums = sums - totals * per_column(own, sums, w.zeros, DType::kI32);
  sums = cast(sums, dtype);
  return input.zero ? sums - cast(input.zero, dtype) * per_column(own, sums, w.sums, dtype) : sums;
}

Val quantized_gemm(const Op& gemm, const Quantized& x, const QuantizedWeights& weights) {
  const Val sums = x.steps.dtype() == DType::kF8 ? multiply(gemm, x.steps, weights.steps, weights.name)
                                                 : integer_gemm(gemm, x, weights, DType::kF32);
  return sums * (x.scale * per_column(gemm, sums, weights.scales, DType::kF32));
}

}  // namespace castiron
