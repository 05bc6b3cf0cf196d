// The forms in which a plan stores the weights of a GEMM on the GPU.
#pragma once

#include <string>

#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

/// An MMA gives a thread two neighbouring columns of every eight.
constexpr int kNativeRun = 2;

struct WeightLayout {
  enum class Kind : uint8_t {
    kKMajor,    ///< [N][K], with K padded to a whole chunk.
    kNMajor,    ///< [K][N], for the kernels without tensor cores. Floats keep their own type.
    kSwizzled,  ///< [step][N][`row_bytes` of K], as a pipeline stage holds it.
  };
  Kind kind = Kind::kKMajor;
  /// Storing only kNativeRun columns at a time would waste most of each memory transaction. So within each
  /// 4 * `run` columns the weights are permuted, such that a thread's accumulators are `run` neighbouring
  /// columns of the result, and the epilogue stores whole chunks straight from registers.
  int run = kNativeRun;
  int row_bytes = 0;
  /// The `run` of the GEMM whose accumulators are this one's A, by which K is permuted to match.
  int k_run = kNativeRun;
  /// Whether a step may hold channels of several taps. Otherwise each tap's are padded to whole steps.
  bool joins_taps = false;

  std::string name() const;
  /// The layout of that name. The empty one is kKMajor.
  static WeightLayout named(const std::string& name);
};

/// The columns that make a chunk of the result, or of 16-bit floats if its type is wider.
int widest_run(const Gemm& gemm);

/// The WeightLayout::run for a warp that has so many columns.
int run_for(const Gemm& gemm, int columns);

/// N with its padding.
int64_t packed_n(const Gemm& gemm);

/// Of a MatMulRegion, K with its padding.
int64_t packed_k(const Gemm& gemm, const WeightLayout& layout);
DType packed_dtype(const Gemm& gemm, const WeightLayout& layout);

/// Packed once for each layout, from any thread.
Tensor packed_weights(const Gemm& gemm, const WeightLayout& layout);

/// The address of those weights. Blocks are unpacked to scratch memory in each run, so that the plan and the
/// engine hold only them.
std::string print_weights(KernelSource& source, const Gemm& gemm, const WeightLayout& layout);

/// The LineLayout and the BlockWeights of kernels/weight_layouts.cuh. The first is a type.
std::string print_line_layout(const Gemm& gemm, const WeightLayout& layout);
std::string print_block_weights(KernelSource& source, const Gemm& gemm);

/// The ExactConv of kernels/exact_conv.cuh, for a GEMM that has_added_zeros().
std::string print_exact_conv(KernelSource& source, const Gemm& gemm);

}  // namespace castiron::cuda
