#include "runtime/cpu/gemm/bands.h"

#include "base/numeric.h"

namespace castiron::cpu {

Bands::Bands(int64_t rows, const Panels& weights, const float* next, int64_t size_k)
    : count_(ceil_div(rows, kBandRows)), height_(rows / count_), taller_(rows % count_) {
  if (next == nullptr) return;
  constexpr int64_t kLine = kPanelWidth * sizeof(float);
  distance_ = reinterpret_cast<const std::byte*>(next) - reinterpret_cast<const std::byte*>(weights.data);
  step_ = std::min(kLine, ceil_div(2 * kLine, count_));
  share_ = size_k * kLine / count_;
}

void multiply_matrices(MicroKernel multiply, Matrix a, const Panels& weights, const float* next,
                       int64_t size_k, Extent extent, float* result, int64_t result_stride) {
  std::array<const float*, kBandRows> runs{};
  Band band{runs.data(), 1, size_k, weights};
  const Bands bands(extent.rows, weights, next, size_k);
  for (int64_t i = 0; i < bands.count(); ++i) {
    const int64_t first = bands.first_row(i);
    for (int64_t row = 0; row < bands.height(i); ++row) runs[row] = a.data + (first + row) * a.stride;
    band.lookahead = bands.lookahead(i);
    multiply(band, {result + first * result_stride, result_stride}, {bands.height(i), extent.columns});
  }
}

}  // namespace castiron::cpu
