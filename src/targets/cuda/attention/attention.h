// What the two families of flash attention share.
#pragma once

#include "targets/cuda/codegen/config.h"
#include "targets/cuda/codegen/source.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {

/// What one block computes at a time.
struct AttentionTile {
  int queries = 0, keys = 0;
  /// The columns of the output, and how many such tiles span a head.
  int value_size = 0, value_splits = 1;
  /// Whether it visits all keys and leaves the masking to the bias, rather than wait for the spans.
  bool is_dense = false;
};

/// A tile with as few splits as keep `value_size` within `widest`. It is a multiple of `step`.
AttentionTile tile_of(int64_t value_columns, int queries, int keys, int widest, int step);

/// A head size, padded to the K of an MMA.
int padded_head_size(int64_t columns, DType dtype);

/// What kernels/softmax.cuh and kernels/query_tiles.cuh read.
KernelConfig softmax_config(const Region& region, const AttentionTile& tile);

/// Their Heads and their AttentionProblem.
std::string print_heads(KernelSource& source, const View& view);
std::string print_problem(KernelSource& source, const AttentionRegion& work);

/// Defines their struct Bias, for tiles of `keys` keys.
std::string print_bias(KernelSource& source, const AttentionRegion& work, int keys);

Dim count_query_tiles(const AttentionRegion& work, const AttentionTile& tile);

/// Whether the card has TMA, and that can read the queries, keys and values, which have at most 16 bits.
bool has_tma_operands(const Region& region, const TargetOptions& target);

/// Whether the mma.sync family, which takes whatever the other does, has a tile for such heads.
bool fits_mma_attention(int64_t key_columns, int64_t value_columns, DType dtype, const TargetOptions& target);

/// Empty where the family does not apply.
Tactics wgmma_attention_tactics(const Region& region, const TargetOptions& target);
Tactics mma_attention_tactics(const Region& region, const TargetOptions& target);

}  // namespace castiron::cuda
