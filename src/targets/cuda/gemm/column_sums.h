// Prints kernels/column_sums.cuh for a convolution that takes the moments of its result.
#pragma once

#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

/// What the convolution's kernel needs, and the launch that follows it.
struct ColumnSums {
  int64_t bundle = 0;
  std::string array = "nullptr";
  std::optional<KernelText> join;
};

/// Each image has an even number of `parts`. A thread has `run` neighbouring columns. It is empty unless the
/// convolution takes moments.
ColumnSums print_column_sums(KernelSource& source, const Gemm& gemm, const Dim& parts, int run);

}  // namespace castiron::cuda
