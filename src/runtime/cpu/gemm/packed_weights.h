#pragma once

#include "castiron/tensor.h"
#include "runtime/cpu/gemm/gemv_kernels.h"
#include "runtime/cpu/gemm/panels.h"
#include "runtime/cpu/loading.h"
#include "runtime/cpu/loops/conversions.h"

namespace castiron::cpu {

/// The constant of a GEMM as panels: the plan's own, or ones that were made when it was loaded.
class PackedWeights {
 public:
  /// `layout` is Quads16 for int8 weights, and Blocks if those are allowed beside floats.
  PackedWeights(const format::Weights& weights, const Signature& signature,
                format::Layout layout = format::Layout::Panels16);
  /// Takes panels of float32 or of quads, of the shape [matrices, panels, K, 16].
  PackedWeights(Tensor panels, int64_t column_count);

  /// Whether the panels hold 16-bit floats or blocks, which micro-kernels cannot read.
  bool is_narrow() const { return widen_ != nullptr || blocks_; }
  /// The first matrix, of floats or blocks.
  StoredPanels stored() const { return {data_, size_k, dtype_, blocks_}; }
  /// The same floats, not narrow.
  PackedWeights widened() const;
  /// Of int8 weights, a copy in which every two rows of a panel are interleaved, so that a column's eight
  /// weights lie together. Pairs start afresh every `run` rows, and an odd row at a run's end stays as it is.
  PackedWeights with_paired_quads(int64_t run) const;

  /// Of weights that are not narrow.
  Panels matrix(int64_t index) const {
    return {reinterpret_cast<const float*>(data_) + index * packed_size({size_k, columns}),
            size_k * kPanelWidth};
  }
  /// Of a matrix, the part from `row` and `column` on. Of narrow weights, `extent` of it is widened into
  /// `memory`.
  Panels part(int64_t index, int64_t row, int64_t column, Extent extent, float* memory) const;

  int64_t matrices, size_k, columns;

 private:
  void load_blocks(const format::Weights& weights, int64_t bytes);

  const std::byte* data_;
  DType dtype_ = DType::kF32;
  std::optional<BlockLayout> blocks_;
  Conversion widen_ = nullptr;
  Tensor own_;
};

/// Panels [1, ceil(columns / 16), rows, 16] of a matrix, with its element type.
Tensor pack_matrix(const std::byte* data, DType dtype, Strides strides, Extent extent);

}  // namespace castiron::cpu
