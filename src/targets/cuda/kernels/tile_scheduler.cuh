// Which tiles of a GEMM's result, and which part of K, a block computes.
#pragma once

#include "common.cuh"

struct GemmSizes {
  int m, n;
  /// The columns that packed weights have, with their padding.
  int packed_n;
  /// K, in steps of one pipeline stage.
  int k_steps;
  /// With kBatched, how many GEMMs there are.
  int batches;
};

struct TileCorner {
  int row, column, batch;
};

/// A cluster takes one tile, or with kPersistent every gridDim-th. Its blocks share that in one of two ways:
/// - With kMulticast, two blocks take kTileM rows each, and so need the same B.
/// - With kSplitK above 1, that many blocks take the same rows and columns, and a part of K each.
///
/// With kColumnsFirst, neighbouring tiles lie along N and share their A in L2. Otherwise they share their B.
template <class C, int kTileM>
class TileScheduler {
 public:
  static constexpr int kClusterSize = C::kMulticast ? 2 : C::kSplitK;
  static_assert(C::kSplitK == 1 || (!C::kMulticast && !C::kPersistent), "a split-K cluster takes one tile");

  DEVICE explicit TileScheduler(const GemmSizes& sizes)
      : rank(blockIdx.x % kClusterSize),
        first_step(C::kSplitK > 1 ? rank * u32(sizes.k_steps) / C::kSplitK : 0),
        steps(C::kSplitK > 1 ? (rank + 1) * u32(sizes.k_steps) / C::kSplitK - first_step : sizes.k_steps),
        tiles_m_((u32(sizes.m) + kClusterM - 1) / kClusterM),
        tiles_n_((u32(sizes.n) + C::kTileN - 1) / C::kTileN),
        batches_(C::kBatched ? sizes.batches : 1) {}

  DEVICE u32 first_tile() const { return blockIdx.x / kClusterSize; }
  DEVICE u32 tile_stride() const { return gridDim.x / kClusterSize; }
  DEVICE int first_row() const { return in_order(0, tiles_m_) * kClusterM; }
  DEVICE bool exists(u32 tile) const { return tile < tiles_m_ * tiles_n_ * batches_; }

  DEVICE TileCorner corner_of(u32 tile) const {
    const u32 batch = C::kBatched ? tile / (tiles_m_ * tiles_n_) : 0;
    tile -= batch * tiles_m_ * tiles_n_;
    const u32 row = C::kColumnsFirst ? tile / tiles_n_ : tile % tiles_m_;
    const u32 column = C::kColumnsFirst ? tile % tiles_n_ : tile / tiles_m_;
    return {int(in_order(row, tiles_m_) * kClusterM + (C::kMulticast ? rank * kTileM : 0)),
            int(column * C::kTileN), int(C::kBatched ? in_order(batch, batches_) : 0)};
  }

  /// The block's number in its cluster.
  const u32 rank;
  /// Its part of K.
  const u32 first_step, steps;

 private:
  static constexpr int kClusterM = kTileM * (C::kMulticast ? 2 : 1);

  const u32 tiles_m_, tiles_n_, batches_;
};
