#pragma once

#include "runtime/cpu/gemm/micro_kernels.h"

namespace castiron::cpu {

/// Cuts rows into bands of nearly equal height, as a low one wastes most of the registers, and shares out the
/// fetching of the next weights among them.
class Bands {
 public:
  /// `rows` is positive. `next` is null, or has the shape of `weights`, which are `size_k` deep.
  Bands(int64_t rows, const Panels& weights, const float* next, int64_t size_k);

  int64_t count() const { return count_; }
  int64_t first_row(int64_t band) const { return band * height_ + (band < taller_ ? band : taller_); }
  int64_t height(int64_t band) const { return height_ + (band < taller_ ? 1 : 0); }
  Lookahead lookahead(int64_t band) const { return {distance_ + band * share_, step_}; }

 private:
  int64_t count_, height_, taller_;
  int64_t distance_ = 0;
  int64_t share_ = 0;
  int64_t step_ = 0;
};

/// result = a * weights, for an `a` of `extent.rows` by `size_k`. See Bands for `next`.
void multiply_matrices(MicroKernel multiply, Matrix a, const Panels& weights, const float* next,
                       int64_t size_k, Extent extent, float* result, int64_t result_stride);

}  // namespace castiron::cpu
