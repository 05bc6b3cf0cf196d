// What the GEMM families share.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

/// Of the activations that a GEMM reads.
inline int bytes_per_element(Precision precision) {
  return precision == Precision::kInt8 ? 1 : static_cast<int>(size_of(matrix_dtype_of(precision)));
}

/// Whether the view runs along `axis` in pieces of 16 aligned bytes.
bool is_aligned(const View& view, int axis, DType dtype);

/// How constant weights are stored. Within each 4 * `run` columns they are permuted, so that the accumulators
/// of one thread are `run` neighbouring columns of the result; 2 is no permutation.
struct WeightLayout {
  enum class Kind : uint8_t {
    kColumns,   ///< [column][depth], the depth padded to 16 bytes.
    kRows,      ///< [depth][column], in float32.
    kSwizzled,  ///< [step][column][`row_bytes`] as wgmma reads it; each tap's channels fill whole steps.
  };
  Kind kind = Kind::kColumns;
  int run = 2;
  int row_bytes = 0;

  auto operator<=>(const WeightLayout&) const = default;
};

/// A grouped convolution runs as dense blocks of whole groups, with zeros between the groups of one block.
struct GroupBlock {
  int64_t channels = 0;
  int64_t filters = 0;
};

/// The block for weights [filters, channels of a group, ...]; none if tensor cores would mostly multiply
/// zeros.
std::optional<GroupBlock> block_of_groups(int64_t groups, int64_t filters, int64_t channels);

/// A MatMulRegion or a ConvRegion, seen as `batches` GEMMs of `rows` by `depth` and `depth` by `columns`.
class Gemm {
 public:
  Gemm(const Region& source, const TargetOptions& options);

  const Region& region;
  const TargetOptions& target;
  const MatMulRegion* matmul;
  const ConvRegion* conv;
  const LoopProgram& epilogue;
  const View& a;
  const View& b;
  /// The type of a.
  DType dtype;
  /// Set for a grouped convolution that is not depthwise.
  std::optional<GroupBlock> block;
  Dim batches, rows, columns, depth;

  DType sum_dtype() const { return is_byte(dtype) ? DType::kI32 : DType::kF32; }
  int element_bytes() const { return static_cast<int>(size_of(dtype)); }
  bool uses_tensor_cores() const { return region.precision != Precision::kFp32; }
  /// The columns that make 16 bytes of the result, or of 16-bit floats if it is wider.
  int widest_run() const;
  bool has_weights() const { return region.operands[b.operand].constant.has_value(); }
  /// The depth is `taps` runs of `channels`.
  int64_t taps() const;
  Dim channels() const { return block ? block->channels : is_depthwise() ? 1 : a.shape[3]; }
  bool is_depthwise() const;
  /// Whether a tile of this width stays inside one block of groups.
  bool fits_block(int tile_columns) const {
    return !block || block->filters == columns.value() || block->filters % tile_columns == 0;
  }
  /// Whether floats meet zero weights that the model does not have. See kernels/exact_conv.cuh.
  bool has_added_zeros() const {
    return conv != nullptr && !is_byte(dtype) && (block || !conv->attributes.ignored.empty());
  }
  /// The columns of packed weights.
  int64_t stored_columns() const;
  /// Packed once for each layout, from any thread.
  Tensor weights(WeightLayout layout) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<WeightLayout, Tensor> packed_;
};

/// A tactic with the cost model's estimate for it, in clock cycles.
struct Candidate {
  double cycles = 0;
  Tactic tactic;
};

using SharedGemm = std::shared_ptr<const Gemm>;

/// Each of these is empty where its family does not apply.
std::vector<Candidate> wgmma_candidates(const SharedGemm& gemm);
std::vector<Candidate> mma_candidates(const SharedGemm& gemm);
std::vector<Candidate> simt_candidates(const SharedGemm& gemm);

/// The only family for a depthwise convolution.
std::vector<Candidate> depthwise_candidates(const SharedGemm& gemm);

std::vector<Tactic> library_tactics(const SharedGemm& gemm);

/// The Windows of kernels/operands.cuh for a convolution's input, with `channels` to a tap.
std::string print_windows(KernelSource& source, const Gemm& gemm, const Dim& channels);

/// The ExactConv of kernels/exact_conv.cuh, for a GEMM that has_added_zeros().
std::string print_exact_conv(KernelSource& source, const Gemm& gemm);

/// The accumulators of one thread, and the registers that are free beside them.
struct ThreadShare {
  int rows = 0;
  int columns = 0;
  int run = 0;
  int tile_columns = 0;
  int spare_registers = 0;
};

struct EpilogueText {
  /// The struct Epilogue, as kernels/epilogue.cuh describes it.
  std::string definition;
  /// The members of Config that kernels/epilogue.cuh reads.
  std::string config;
};

EpilogueText print_epilogue(KernelSource& source, const Gemm& gemm, const ThreadShare& share);

}  // namespace castiron::cuda
