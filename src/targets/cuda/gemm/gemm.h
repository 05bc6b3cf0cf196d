// What the GEMM kernel families share.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "targets/cuda/codegen/config.h"
#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

/// What one thread moves at once.
constexpr int kChunkBytes = 16;

/// Whether the view runs along `axis` in aligned chunks.
bool is_aligned(const View& view, int axis, DType dtype);

/// A grouped convolution runs as dense blocks of whole groups, with zeros between the groups of one block.
struct GroupBlock {
  int64_t channels = 0;
  int64_t filters = 0;
};

/// The block for weights [filters, channels of a group, ...]; none if tensor cores would mostly multiply
/// zeros.
std::optional<GroupBlock> block_of_groups(int64_t groups, int64_t filters, int64_t channels);

/// A MatMulRegion or a ConvRegion, seen as `batches` GEMMs of A [M, K] and B [K, N]. In a convolution, M
/// counts output pixels, N filters, and K the channels of all the filter's taps.
struct Gemm {
  Gemm(const Region& source, const TargetOptions& options);
  /// For Region::chained or Region::summed. One of the two is null.
  Gemm(const Region& source, const TargetOptions& options, const MatMulRegion* as_matmul,
       const ConvRegion* as_conv);

  const Region& region;
  const TargetOptions& target;
  const MatMulRegion* matmul;
  const ConvRegion* conv;
  const LoopProgram& epilogue;
  const View& a;
  const View& b;
  const GemmTypes& types;
  /// Set for a grouped convolution that is not depthwise.
  std::optional<GroupBlock> block;
  Dim batches, m, n, k;

  /// Of A.
  int element_bytes() const { return static_cast<int>(size_of(types.a)); }
  /// In FP32, weights of 16 bits are widened in registers, which only the kernel without tensor cores does.
  bool can_use_tensor_cores() const {
    return target.generation().multiplies(types.a) &&
           (region.precision != Precision::kFp32 || types.b == DType::kF32);
  }
  /// Whether tensor cores take three products for each; see kernels/fragments.cuh.
  bool splits_operands() const { return region.precision == Precision::kFp32; }
  /// Whether B is weights that the kernel may pack as it likes.
  bool packs_weights() const { return region.operands[b.operand].buffer < 0; }

  /// Null unless those weights stay packed in blocks.
  const BlockMatrix* blocks() const { return region.chained ? nullptr : block_weights_of(region); }

  bool b_is_k_major() const { return packs_weights() || b.strides[2] == 1; }

  /// Whether the operand can be copied in aligned chunks.
  bool a_is_aligned() const { return is_aligned(a, 3, types.a); }
  bool b_is_aligned() const { return packs_weights() || is_aligned(b, b_is_k_major() ? 2 : 3, types.b); }

  bool is_volume() const { return conv != nullptr && conv->depth; }
  ConvDepth depth() const { return is_volume() ? *conv->depth : ConvDepth(); }
  int64_t kernel_height() const { return b.shape[1].value() / depth().taps; }

  /// K is `taps` runs of `channels`.
  int64_t taps() const;
  Dim channels() const { return block ? block->channels : is_depthwise() ? 1 : a.shape[3]; }
  bool is_depthwise() const;
  /// Whether a tile of this width stays inside one block of groups.
  bool fits_block(int tile_n) const {
    return !block || block->filters == n.value() || block->filters % tile_n == 0;
  }
  /// Whether floats meet zero weights that the model does not have. See kernels/exact_conv.cuh.
  bool has_added_zeros() const;

  /// Of the result, over all batches.
  Dim count_tiles(int tile_m, int tile_n) const;
  /// Of a convolution's result, if a tile is a rectangle of pixels.
  Dim tiles_per_image(int tile_height, int tile_width) const;

  /// How many of its columns make one of the epilogue's. A pair's columns are packed side by side.
  int pairing() const { return matmul != nullptr && matmul->pair_distance != 0 ? 2 : 1; }
  /// The convolution whose K continues this one's.
  std::optional<Gemm> addend() const;
  /// Whether a kernel can take both it and its addend().
  bool can_sum() const;
  /// Whether a kernel can load a tile of pixels once for all taps.
  bool has_halo() const;
  /// Whether a kernel can take both it and Region::chained, whose columns these are with their padding.
  bool can_chain() const;
  int chained_columns() const;
  bool takes_moments() const { return conv != nullptr && conv->result_moments; }
  /// Whether Region::chained follows it.
  bool is_continued() const { return region.chained && matmul != &*region.chained; }
  /// Whether four neighbouring threads that share this many columns have a part of a row's sums to
  /// themselves.
  bool fits_sums(int columns) const {
    return matmul == nullptr || !matmul->result_sums || columns >= matmul->result_sums->part_columns;
  }
};

/// A tactic with the cost model's estimate for it, in clock cycles.
struct Candidate {
  double cycles = 0;
  Tactic tactic;
  /// Candidates that schedule their work alike share this.
  std::string_view style;
};

using SharedGemm = std::shared_ptr<const Gemm>;

/// Each of these is empty where its family does not apply.
std::vector<Candidate> wgmma_candidates(const SharedGemm& gemm);
std::vector<Candidate> halo_candidates(const SharedGemm& gemm);
std::vector<Candidate> chain_candidates(const SharedGemm& gemm);
std::vector<Candidate> mma_candidates(const SharedGemm& gemm);
std::vector<Candidate> mma_halo_candidates(const SharedGemm& gemm);
std::vector<Candidate> mma_chain_candidates(const SharedGemm& gemm);
std::vector<Candidate> sparse_wgmma_candidates(const SharedGemm& gemm);
std::vector<Candidate> sparse_mma_candidates(const SharedGemm& gemm);
std::vector<Candidate> simt_candidates(const SharedGemm& gemm);
/// The only family for a depthwise convolution.
std::vector<Candidate> depthwise_candidates(const SharedGemm& gemm);
std::vector<Tactic> library_tactics(const SharedGemm& gemm);

/// The accumulators of one thread, and the registers that are free beside them.
struct ThreadShare {
  int rows = 0;
  int columns = 0;
  /// See WeightLayout::run.
  int run = 0;
  int tile_n = 0;
  int spare_registers = 0;
  /// Whether four neighbouring threads take turns along a row, as after an MMA.
  bool is_in_quads = false;
  /// Whether they come from sparse MMAs.
  bool is_sparse = false;
  /// Whether the result passes through shared memory, and a residual too; see staging.h.
  bool is_staged = false, stages_residual = false;
};

/// Gives the struct that kernels/epilogue.cuh describes.
std::string print_epilogue(KernelSource& source, const Gemm& gemm, ThreadShare share,
                           std::string_view name = "Epilogue");

}  // namespace castiron::cuda
