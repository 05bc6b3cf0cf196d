#include "runtime/cpu/gemm/winograd_weights.h"

#include <array>
#include <vector>

#include "base/numeric.h"
#include "runtime/cpu/gemm/winograd.h"

namespace castiron::cpu {
namespace {

// For each point, the weights of a filter's three taps: the point's powers, over its distances to the other
// points.
std::vector<std::array<double, 3>> winograd_factors(int size) {
  const std::vector<double> points =
      size == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  std::vector<std::array<double, 3>> factors;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    factors.push_back({1 / distances, point / distances, point * point / distances});
  }
  factors.push_back({0, 0, 1});
  return factors;
}

// Combines three arrays of `count` elements that follow one another.
template <class From, class To>
void combine_taps(const std::array<double, 3>& factors, const From* taps, int64_t count, To* result) {
  for (int64_t i = 0; i < count; ++i) {
    result[i] = static_cast<To>(factors[0] * taps[i] + factors[1] * taps[count + i] +
                                factors[2] * taps[2 * count + i]);
  }
}

}  // namespace

PackedWeights to_winograd_points(const PackedWeights& filters, int size) {
  constexpr int64_t kTaps = 9;
  expect(filters.size_k % kTaps == 0, "the weights do not fit the window");
  const std::vector<std::array<double, 3>> factors = winograd_factors(size);
  const int64_t channels = filters.size_k / kTaps;
  const int64_t tap_size = channels * kPanelWidth;
  Tensor points(DType::kF32, {1, ceil_div(filters.columns, kPanelWidth),
                              std::ssize(factors) * std::ssize(factors) * channels, kPanelWidth});
  float* next = points.values<float>().data();
  std::vector<double> line(3 * tap_size);
  for (int64_t column = 0; column < filters.columns; column += kPanelWidth) {
    for (const auto& down : factors) {
      combine_taps(down, filters.matrix(0).from(0, column).data, 3 * tap_size, line.data());
      for (const auto& across : factors) {
        combine_taps(across, line.data(), tap_size, next);
        next += tap_size;
      }
    }
  }
  return {points, filters.columns};
}

}  // namespace castiron::cpu
