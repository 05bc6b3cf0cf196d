// Prints the loaders of kernels/tma_loaders.cuh.
#pragma once

#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {

/// Whether the card has TMA, and that can read both operands for its tensor cores.
bool has_tma_operands(const Gemm& gemm);
/// Whether it can also gather a convolution's windows.
bool has_tma_loaders(const Gemm& gemm);

/// The bytes of K in one pipeline stage, and the elements that they are.
int tma_row_bytes(const Gemm& gemm);
int tma_tile_k(const Gemm& gemm);
/// The stages that one tap's channels fill, and that all of K does.
Dim tma_channel_steps(const Gemm& gemm);
Dim tma_k_steps(const Gemm& gemm);

/// The rows of A and the columns of B in a stage.
struct TmaTile {
  int m = 0, n = 0;
  /// See WeightLayout::run.
  int run = kNativeRun;
};

/// The fields of Config that the loaders read, but for the tile's.
KernelConfig loader_config(const Gemm& gemm, int row_bytes, bool multicast);

WeightLayout tma_layout(const Gemm& gemm, const TmaTile& tile);

std::string print_a_loader(KernelSource& source, const Gemm& gemm, const TmaTile& tile);
std::string print_b_loader(KernelSource& source, const Gemm& gemm, const TmaTile& tile);

}  // namespace castiron::cuda
