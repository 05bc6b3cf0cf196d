// Prints a loop program as the struct that kernels/epilogue.cuh describes.
#pragma once

#include <optional>
#include <string>

#include "targets/cuda/codegen/config.h"
#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

struct EpilogueOptions {
  /// The columns that a thread takes at once.
  int width = 1;
  DType accumulator = DType::kF32;
  /// Whether finish() leaves the values of the last instruction in its accumulators.
  bool gives_results = false;
  /// Set if they are bytes of this type. Each of the first accumulators then holds the bits of four.
  std::optional<DType> packed_results;
  /// fetch_elements() loads no more than this.
  int most_element_bytes = 128;
  /// The columns between a thread's vectors, or 0 if that varies.
  int vector_step = 0;
  /// Whether the kernel can check for overflow once for each tile, as kernels/epilogue.cuh does.
  bool can_defer_check = false;
  /// Whether the last instruction stores to `staged`, in place of its operand.
  bool is_staged = false;
};

/// The three steps of an epilogue, as members of a struct that derives from Parameters.
struct EpilogueSteps {
  std::string text;
  /// What fetch_columns() and fetch_elements() load.
  int column_bytes = 0, element_bytes = 0;
  /// Whether fetch_elements() gives the same for all of a thread's vectors.
  bool elements_repeat = false;
  bool defers_check = false;
};

/// Adds the members that kernels/row_norms.cuh needs to turn a row's sums into its norm.
void describe_norm(const RowNorm& norm, KernelConfig& members);

/// The program's last two axes are row and column, and one before them is the batch.
EpilogueSteps print_epilogue_steps(KernelSource& source, const LoopProgram& program,
                                   const EpilogueOptions& options);

}  // namespace castiron::cuda
