#include "precision/weights.h"

#include <algorithm>
#include <cmath>

#include "base/tensor_ops.h"

namespace castiron {

std::optional<QuantizedWeights> quantize_weights(const Tensor& weights, bool is_conv) {
  constexpr float kLargestStep = 127;
  const Tensor floats = converted(weights, DType::kF32);
  const std::span<const float> source = floats.values<float>();
  if (!std::ranges::all_of(source, [](float weight) { return std::isfinite(weight); })) return std::nullopt;
  const int64_t count = is_conv ? weights.shape().front() : weights.shape().back();
  const int64_t depth = weights.size() / count;
  const auto for_each = [&](auto visit) {
    for (int64_t line = 0, i = 0; line < (is_conv ? count : depth); ++line) {
      for (int64_t j = 0; j < (is_conv ? depth : count); ++j) visit(i++, is_conv ? line : j);
    }
  };
  std::vector<float> scales(count, std::numeric_limits<float>::min());
  for_each([&](int64_t i, int64_t column) {
    scales[column] = std::max(scales[column], std::abs(source[i]) / kLargestStep);
  });
  QuantizedWeights result{Tensor(DType::kI8, weights.shape()), {scales.begin(), scales.end()}};
  const std::span<int8_t> steps = result.steps.values<int8_t>();
  for_each([&](int64_t i, int64_t column) {
    steps[i] = static_cast<int8_t>(std::rint(source[i] / scales[column]));
  });
  // A scale that is nearly zero would keep the constants behind the product from merging.
  for (double& scale : result.scales) scale = scale < 1e-20 ? 0 : scale;
  return result;
}

}  // namespace castiron
