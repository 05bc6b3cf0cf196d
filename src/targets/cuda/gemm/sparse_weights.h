// The form in which a plan stores 2:4 sparse weights, for kernels/sparse_weights.cuh.
//
// They lie as [tile of 128 columns][step of 128 bytes of K], each as a pipeline stage holds it: the kept half
// of each column in a swizzled row of 64 bytes, and then the metadata in the order of the threads that give
// it to the MMAs. The columns are permuted among the rows, so that a thread's accumulators are four
// neighbours.
#pragma once

#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

constexpr int kSparseColumns = 128;
constexpr int kSparseStepBytes = 128;

/// Whether Region::is_sparse, and the card and the kernels can make use of that.
bool can_skip_zeros(const Gemm& gemm);

int64_t sparse_k_steps(const Gemm& gemm);
/// Of one step of one tile.
int sparse_stage_bytes(const Gemm& gemm);

/// Packed once, from any thread.
Tensor sparse_weights(const Gemm& gemm);

}  // namespace castiron::cuda
