// A convolution as a GEMM whose rows point into the image.
#pragma once

#include "runtime/cpu/gemm/conv_kernels.h"

namespace castiron::cpu {

class ConvOperands final : public GemmOperands {
 public:
  /// A Stem's window rows are single taps, and its image needs no padding.
  ConvOperands(const Filter& filter, bool is_stem, const ConvSizes<int64_t>& sizes, const float* image,
               const float* zeros);

  std::optional<Matrix> plain_rows(int64_t batch) const override;
  void find_runs(const Place& place, int64_t count, const KBlock& block, const float** runs) const override;
  Panels weights(const Place& place, int64_t row, Extent part, float* memory) const override;

 private:
  bool find_neighbours(const float* image, int64_t top, int64_t left, const float** runs) const;
  void find_window(const float* image, int64_t top, int64_t left, const KBlock& block,
                   const float** runs) const;

  const Filter& filter_;
  const ConvSizes<int64_t>& sizes_;
  const float* image_;
  const float* zeros_;
  int64_t taps_across_;
};

}  // namespace castiron::cpu
