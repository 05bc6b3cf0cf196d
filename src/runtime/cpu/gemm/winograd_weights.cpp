#include "runtime/cpu/gemm/winograd_weights.h"

#include <array>
#include <vector>

#include "base/numeric.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/winograd.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kTaps = 9;

// For each point, the weights of a filter's three taps.
using Factors = std::vector<std::array<double, 3>>;

// They are the point's powers, over its distances to the other points.
Factors winograd_factors(int size) {
  const std::vector<double> points =
      size == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  Factors factors;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    factors.push_back({1 / distances, point / distances, point * point / distances});
  }
  factors.push_back({0, 0, 1});
  return factors;
}

// Those for the points ±1 and ±2, times 2 or 24. The last of size 4 is halved.
Factors whole_factors(int size) {
  if (size == 2) return {{-2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
  return {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 12}};
}

// Combines three arrays of `count` elements that follow one another, in the arithmetic of Wide.
template <class Wide, class From, class To>
void combine_taps(const std::array<double, 3>& factors, const From* taps, int64_t count, To* result) {
  const std::array wide{static_cast<Wide>(factors[0]), static_cast<Wide>(factors[1]),
                        static_cast<Wide>(factors[2])};
  for (int64_t i = 0; i < count; ++i)
    result[i] =
        static_cast<To>(wide[0] * taps[i] + wide[1] * taps[count + i] + wide[2] * taps[2 * count + i]);
}

// `panel_at` gives the nine taps of the panel at a column, each of `depth` rows.
template <class Wide, class T, class PanelAt>
PackedWeights at_points(const Factors& factors, int64_t columns, int64_t depth, PanelAt panel_at) {
  const int64_t tap_size = depth * kPanelWidth * sizeof(float) / sizeof(T);
  Tensor points(DType::kF32, {1, ceil_div(columns, kPanelWidth),
                              std::ssize(factors) * std::ssize(factors) * depth, kPanelWidth});
  auto* next = reinterpret_cast<T*>(points.data());
  std::vector<Wide> line(3 * tap_size);
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const T* taps = panel_at(column);
    for (const auto& down : factors) {
      combine_taps<Wide>(down, taps, 3 * tap_size, line.data());
      for (const auto& across : factors) {
        combine_taps<Wide>(across, line.data(), tap_size, next);
        next += tap_size;
      }
    }
  }
  return {points, columns};
}

const int8_t* panel_bytes(const PackedWeights& filters, int64_t column) {
  return reinterpret_cast<const int8_t*>(filters.matrix(0).from(0, column).data);
}

}  // namespace

PackedWeights to_winograd_points(const PackedWeights& filters, int size) {
  expect(filters.size_k % kTaps == 0, "the weights do not fit the window");
  return at_points<double, float>(winograd_factors(size), filters.columns, filters.size_k / kTaps,
                                  [&](int64_t column) { return filters.matrix(0).from(0, column).data; });
}

PackedWeights quads_to_winograd_points(const PackedWeights& filters, int size) {
  std::vector<int16_t> pairs(filters.size_k * kPanelWidth * kQuad);
  // Each row of quads becomes two rows of pairs.
  const auto widened = [&](int64_t column) {
    const int8_t* quad = panel_bytes(filters, column);
    for (int16_t* row = pairs.data(); row < pairs.data() + pairs.size(); row += kPanelWidth * kQuad) {
      for (int64_t i = 0; i < kPanelWidth; ++i, quad += kQuad) {
        std::copy_n(quad, 2, row + 2 * i);
        std::copy_n(quad + 2, 2, row + 2 * (kPanelWidth + i));
      }
    }
    return pairs.data();
  };
  return at_points<int16_t, int16_t>(whole_factors(size), filters.columns, 2 * filters.size_k / kTaps,
                                     widened);
}

// An activation is within 256 steps that include 0, so a sum is under 256 times the positive or the negative
// weights'.
bool is_exact_in_winograd(const PackedWeights& filters, int size) {
  constexpr int64_t kRowBytes = kPanelWidth * kQuad;
  constexpr int64_t kRowsInInt16 = 255;
  const int64_t limit = int64_t{1} << (31 - winograd_lost_bits(size) - 8);
  for (int64_t column = 0; column < filters.columns; column += kPanelWidth) {
    const int8_t* weights = panel_bytes(filters, column);
    std::array<int64_t, 2 * kPanelWidth> totals{};
    for (int64_t rest = filters.size_k; rest > 0; rest -= kRowsInInt16) {
      std::array<int16_t, kRowBytes> positive{};
      std::array<int16_t, kRowBytes> all{};
      for (int64_t row = 0; row < std::min(rest, kRowsInInt16); ++row, weights += kRowBytes) {
        for (int64_t i = 0; i < kRowBytes; ++i) {
          positive[i] = static_cast<int16_t>(positive[i] + std::max<int16_t>(weights[i], 0));
          all[i] = static_cast<int16_t>(all[i] + weights[i]);
        }
      }
      for (int64_t i = 0; i < kRowBytes; ++i) {
        totals[i / kQuad] += positive[i];
        totals[kPanelWidth + i / kQuad] += positive[i] - all[i];
      }
    }
    if (std::ranges::max(totals) >= limit) return false;
  }
  return true;
}

}  // namespace castiron::cpu
