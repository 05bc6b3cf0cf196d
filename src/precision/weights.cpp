#include "precision/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/tensor_ops.h"

namespace castiron {
namespace {

constexpr float kLargestStep = 127;

// Neighbouring pixels are alike, and so are the means of channels behind a ReLU, so what matters most is the
// sum of a window's or a filter's rounding errors. This rounds the closest calls the other way until that is
// under half a step.
void balance(std::span<const float> exact, std::span<float> steps, std::vector<int>& order) {
  float excess = 0;
  for (size_t i = 0; i < steps.size(); ++i) excess += steps[i] - exact[i];
  const auto count = static_cast<ptrdiff_t>(std::rint(std::abs(excess)));
  if (count == 0) return;
  const float sign = std::copysign(1.0F, excess);
  order.resize(steps.size());
  std::iota(order.begin(), order.end(), 0);
  const auto error = [&](int i) { return std::pair(sign * (steps[i] - exact[i]), i); };
  std::ranges::nth_element(order, order.begin() + count - 1, std::greater(), error);
  for (const int i : std::span(order).first(count))
    steps[i] = std::clamp(steps[i] - sign, -kLargestStep, kLargestStep);
}

}  // namespace

std::optional<QuantizedWeights> quantize_weights(const Tensor& weights, bool is_conv, DType dtype) {
  const std::vector<int64_t>& shape = weights.shape();
  const int64_t count = is_conv ? shape.front() : shape.back();
  const int64_t depth = weights.size() / count;
  const int64_t taps = is_conv ? depth / shape[1] : 1;
  const auto transposed = [](const Tensor& matrix, int64_t rows, int64_t columns) {
    return strided_copy(matrix, {rows, columns}, std::vector<int64_t>{1, rows});
  };
  const Tensor floats = converted(is_conv ? weights : transposed(weights, count, depth), DType::kF32);
  if (!std::ranges::all_of(floats.values<float>(), [](float weight) { return std::isfinite(weight); }))
    return std::nullopt;
  QuantizedWeights result{Tensor(dtype, shape)};
  std::vector<float> exact(depth);
  std::vector<float> steps(depth);
  std::vector<int> order;
  for (int64_t column = 0; column < count; ++column) {
    const std::span filter = floats.values<float>().subspan(column * depth, depth);
    float scale = std::numeric_limits<float>::min();
    const float largest_step = is_float(dtype) ? kLargestFloat8 : kLargestStep;
    for (const float weight : filter) scale = std::max(scale, std::abs(weight) / largest_step);
    for (int64_t i = 0; i < depth; ++i) exact[i] = filter[i] / scale;
    if (!is_float(dtype)) {
      std::ranges::transform(exact, steps.begin(), [](float weight) { return std::rint(weight); });
      for (int64_t first = 0; taps > 1 && first < depth; first += taps)
        balance(std::span(exact).subspan(first, taps), std::span(steps).subspan(first, taps), order);
      balance(exact, steps, order);
    }
    convert_elements((is_float(dtype) ? exact : steps).data(), DType::kF32,
                     result.steps.data() + column * depth, dtype, depth);
    // A scale that is nearly zero would keep the constants behind the GEMM from merging.
    result.scales.push_back(scale < 1e-20 ? 0 : scale);
  }
  if (!is_conv) result.steps = transposed(result.steps, depth, count);
  return result;
}

}  // namespace castiron
