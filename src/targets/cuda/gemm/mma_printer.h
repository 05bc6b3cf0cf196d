// Prints what the families on kernels/mma_pipeline.cuh share.
#pragma once

#include "targets/cuda/gemm/mma_config.h"

namespace castiron::cuda {

WeightLayout mma_layout(const Gemm& gemm, const MmaConfig& config);

/// The fields of Config that the pipeline and its loaders read.
KernelConfig pipeline_config(const Gemm& gemm, const MmaConfig& config);

/// The PackedWeights of kernels/mma_loaders.cuh.
std::string print_packed_weights(KernelSource& source, const Gemm& gemm, const WeightLayout& layout);

/// A statement that defines `loader`, and the operands to which that refers.
std::string print_mma_loader(KernelSource& source, const Gemm& gemm, const MmaConfig& config);

/// The epilogue of a warp that has `rows` of the tile. It sets kEarlyEpilogue.
std::string print_mma_epilogue(KernelSource& source, const Gemm& gemm, const MmaConfig& config, int rows,
                               KernelConfig& fields);

}  // namespace castiron::cuda
