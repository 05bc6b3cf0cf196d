// Prints the loaders of kernels/tma_loaders.cuh.
#pragma once

#include "targets/cuda/gemm/weights.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {

/// Whether the card has wgmma, and TMA can read both operands.
bool has_wgmma_operands(const Gemm& gemm);
/// Whether it can also gather a convolution's windows.
bool has_wgmma_loaders(const Gemm& gemm);

/// The fields of Config that the loaders read, but for the tile's.
KernelConfig loader_config(const Gemm& gemm, const WgmmaConfig& config);

WeightLayout wgmma_layout(const Gemm& gemm, const WgmmaConfig& config);

std::string print_a_loader(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config);
std::string print_b_loader(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config);

}  // namespace castiron::cuda
