// Which epilogues can use kernels/staged_tiles.cuh.
#pragma once

#include <optional>
#include <string>

#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

/// An operand's elements from `offset` on, with `pitch` between the rows of a GEMM's result.
struct StagedMatrix {
  int operand = 0;
  Dim offset, pitch;
};

struct Staging {
  /// What the epilogue's last instruction stores.
  StagedMatrix result;
  /// Set if that is all that it loads for each row, and has elements of the same size.
  std::optional<StagedMatrix> residual;
  int element_bytes = 0;

  /// For the whole block, whose consumers hold `rows` x `columns` accumulators.
  int shared_bytes(int rows, int columns) const;
};

/// None unless TMA can store the result from tiles of this width, in whole cache lines.
std::optional<Staging> find_staging(const Gemm& gemm, int tile_n);

/// The kernel's StagedMaps.
std::string print_staged_maps(KernelSource& source, const Gemm& gemm, const std::optional<Staging>& staging);

}  // namespace castiron::cuda
