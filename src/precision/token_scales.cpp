#include "precision/token_scales.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The root mean square of a rounding error.
double noise_of(double range, int steps) { return range / steps / std::sqrt(12); }

}  // namespace

void record_channels(const std::string& name, std::span<const double> sizes, double largest, double range,
                     int steps, Ranges& ranges) {
  // Normally distributed values lose 0.01 of their size to rounding, and their largest is 1.3 times their
  // range.
  constexpr double kMostNoise = 0.016;
  constexpr double kMostClipping = 2.5;
  constexpr double kLeastOutlier = 1.5;
  constexpr size_t kMostOutliers = 64;
  const double usual = median_of({sizes.begin(), sizes.end()});
  if (!(usual > 0) || (noise_of(range, steps) <= kMostNoise * usual && largest <= kMostClipping * range))
    return;
  ranges[name + "[*]"] = static_cast<float>(usual / kCacheSteps);
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t channel) { return sizes[channel]; });
  for (const size_t channel : std::span(order).first(std::min(order.size(), kMostOutliers))) {
    if (sizes[channel] > kLeastOutlier * usual)
      ranges[fmt::format("{}[{}]", name, channel)] = static_cast<float>(sizes[channel] / kCacheSteps);
  }
}

void record_uneven_channels(const std::string& name, std::span<const double> sizes, double range, int steps,
                            Ranges& ranges) {
  // Trained networks have channels that are nearly dead, and a few of those do no harm.
  constexpr size_t kOneIn = 16;
  constexpr double kMostNoise = 0.04;
  std::vector<double> live;
  std::ranges::copy_if(sizes, std::back_inserter(live), [](double size) { return size > 0; });
  if (live.empty()) return;
  std::ranges::sort(live);
  const double small = live[live.size() / kOneIn];
  if (noise_of(range, steps) > kMostNoise * small)
    ranges[name + "[*]"] = static_cast<float>(small / kCacheSteps);
}

std::optional<std::vector<double>> find_channels(const RangedTensor& tensor, int64_t count,
                                                 const Ranges& ranges) {
  for (const std::string& name : tensor.names) {
    const auto usual = ranges.find(name + "[*]");
    if (usual == ranges.end() || !(usual->second > 0)) continue;
    std::vector<double> sizes(count, usual->second);
    for (int64_t channel = 0; channel < count; ++channel) {
      const auto own = ranges.find(fmt::format("{}[{}]", name, channel));
      if (own != ranges.end()) sizes[channel] = std::max(own->second, usual->second);
    }
    return sizes;
  }
  return std::nullopt;
}

std::vector<double> smoothing_factors(std::span<const double> sizes, const Tensor& weights) {
  // The samples say little about a channel whose weights are nearly zero.
  constexpr double kLeastRow = 1.0 / 16;
  const Tensor floats = converted(weights, DType::kF32);
  const int64_t columns = weights.shape()[1];
  std::vector<double> rows;
  for (size_t k = 0; k < sizes.size(); ++k) {
    const std::span row = floats.values<float>().subspan(k * columns, columns);
    rows.push_back(std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0)));
  }
  const double usual_size = std::ranges::min(sizes);
  const double usual_row = median_of(rows);
  std::vector<double> factors;
  for (size_t k = 0; k < sizes.size(); ++k) {
    const double row = std::isnormal(usual_row) ? std::max(rows[k] / usual_row, kLeastRow) : 1;
    factors.push_back(std::sqrt(sizes[k] / usual_size / row));
  }
  return factors;
}

Tensor with_scaled_rows(const Tensor& weights, std::span<const double> factors) {
  Tensor scaled = converted_copy(weights, DType::kF32);
  const int64_t columns = weights.shape()[1];
  for (size_t k = 0; k < factors.size(); ++k) {
    for (float& weight : scaled.values<float>().subspan(k * columns, columns))
      weight *= static_cast<float>(factors[k]);
  }
  return scaled;
}

Val gemm_by_token(Val x, std::span<const double> factors, const QuantizedWeights& smoothed) {
  constexpr double kLeastScale = 1e-30;
  Builder& builder = x.builder();
  std::vector<double> inverses;
  for (const double factor : factors) inverses.push_back(1 / factor);
  const Val smooth =
      cast(x, DType::kF32) * builder.constant(tensor_of_doubles(inverses, {std::ssize(inverses)}));
  const Val scales =
      maximum(reduce(Fn::kMax, map(Fn::kAbs, smooth), {x.rank() - 1}) * (1.0 / INT8_MAX), kLeastScale);
  const Val steps = saturate(smooth * (1 / scales), DType::kI8);
  return quantized_gemm(op::MatMul{}, {steps, builder.scalar(1, DType::kF32)}, smoothed) * scales;
}

}  // namespace castiron
