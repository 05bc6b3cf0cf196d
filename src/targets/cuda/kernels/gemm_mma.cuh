// GEMM and implicit-GEMM convolution on mma.sync, for any shape and alignment.
//
// mma_pipeline.cuh has the main loop, and mma_loaders.cuh and mma_tma_loader.cuh fill its stages. This file
// shares out the work, in one of these ways:
// - A block takes one tile, or with kPersistent every gridDim-th.
// - Sliced K: the kTeams teams of a block take a part of K each, and add up in shared memory.
// - Split-K: kSplitK blocks take a part each and store their sums. A second launch adds those up, and has the
//   epilogue.
// Sums are added in a fixed order, with no atomics, so the result is the same on every run.
//
// The rest of Config:
// - kEarlyEpilogue: the epilogue's loads are issued before the main loop. Otherwise they take its registers.
// - kRun: see gemm/weights.h. A thread's accumulators are runs of this many neighbouring columns.
#pragma once

#include "epilogue.cuh"
#include "mma_loaders.cuh"

template <class C>
class MmaGemm {
 public:
  /// K has `steps` pipeline stages.
  DEVICE MmaGemm(Index batches, Index m, Index n, Index steps)
      : batches_(batches), m_(m), n_(n), steps_(steps) {}

  DEVICE u32 first() const { return blockIdx.x / C::kSplitK; }
  DEVICE u32 next(u32 number) const { return number + gridDim.x; }
  DEVICE bool exists(u32 number) const {
    return number <
           u32(batches_) * u32((m_ + C::kTileM - 1) / C::kTileM) * u32((n_ + C::kTileN - 1) / C::kTileN);
  }
  DEVICE BlockTile tile(u32 number) const { return {number, m_, n_, C::kTileM, C::kTileN}; }

  template <class Loader, class E>
  DEVICE void run(const Loader& loader, const E& epilogue) const {
    pdl_launch_dependents();
    MmaPipeline<C, Loader, MmaGemm> pipeline(loader, *this, own_steps());
    if constexpr (C::kPersistent) pipeline.fill();
#pragma unroll 1
    for (u32 number = first(); !C::kPersistent || exists(number); number = next(number)) {
      auto tile_epilogue =
          epilogue_of<kWarpM>(epilogue, tile(number), Team<C>::warp_row(), Team<C>::warp_column());
      const bool finishes = Team<C>::number() == 0;
      if (C::kEarlyEpilogue && finishes) tile_epilogue.prefetch_constants();
      if constexpr (!C::kPersistent) pipeline.fill();
      if (C::kEarlyEpilogue && finishes) tile_epilogue.prefetch_inputs();
      Accumulators accumulators = {};
      pipeline.multiply(accumulators);
      add_up_teams<Loader>(accumulators);
      if (!finishes) return;
      if constexpr (!C::kEarlyEpilogue) {
        tile_epilogue.prefetch_constants();
        tile_epilogue.prefetch_inputs();
      }
      tile_epilogue.finish([&](int i, int j) { return accumulators[i / 2][accumulator_place(i % 2, j)]; });
      if constexpr (!C::kPersistent) return;
    }
  }

  /// The first launch of a split-K.
  template <class Loader>
  DEVICE void store_sums(const Loader& loader, typename C::Accumulator* sums) const {
    pdl_launch_dependents();
    MmaPipeline<C, Loader, MmaGemm> pipeline(loader, *this, own_steps());
    pipeline.fill();
    Accumulators accumulators = {};
    pipeline.multiply(accumulators);
    add_up_teams<Loader>(accumulators);
    if (Team<C>::number() != 0) return;
    UNROLL for (int i = 0; i < kWarpM / 16; ++i) {
      const u32 row = Team<C>::warp_row() + 16 * i;
      if (tile(first()).row + row >= m_) continue;
      auto* to = sums + sums_offset(blockIdx.x, row / 16 * C::kWarpsN + Team<C>::warp_column() / kWarpN);
      UNROLL for (int j = 0; j < kWarpN / 2; j += 4) store_pack<4>(to + 32 * j, accumulators[i] + j);
    }
  }

  /// The second, whose blocks are one warp each. It takes a strip of 16 rows of what a warp of the first had.
  template <class E>
  DEVICE void finish_sums(const typename C::Accumulator* sums, const E& epilogue) const {
    pdl_launch_dependents();
    const u32 number = blockIdx.x / kStrips;
    const u32 strip = blockIdx.x % kStrips;
    auto tile_epilogue =
        epilogue_of<16>(epilogue, tile(number), strip / C::kWarpsN * 16, strip % C::kWarpsN * kWarpN);
    tile_epilogue.prefetch_constants();
    pdl_wait();
    if (tile(number).row + strip / C::kWarpsN * 16 >= m_) return;
    tile_epilogue.prefetch_inputs();
    typename C::Accumulator totals[kWarpN / 2] = {};
#pragma unroll(kWarpN > 32 ? 4 : 8)
    for (int split = 0; split < C::kSplitK; ++split) {
      const auto* from = sums + sums_offset(number * C::kSplitK + split, strip);
      UNROLL for (int j = 0; j < kWarpN / 2; j += 4) add_pack(totals + j, from + 32 * j);
    }
    tile_epilogue.finish([&](int i, int j) { return totals[accumulator_place(i, j)]; });
  }

 private:
  using Accumulators = typename Team<C>::Accumulators;
  static constexpr int kWarpM = Team<C>::kWarpM;
  static constexpr int kWarpN = Team<C>::kWarpN;
  static constexpr int kStrips = C::kTileM / 16 * C::kWarpsN;
  static_assert(!C::kPersistent || (C::kTeams == 1 && C::kSplitK == 1));

  DEVICE StepRange own_steps() const {
    constexpr u32 kParts = C::kSplitK * C::kTeams;
    const u32 part = blockIdx.x % C::kSplitK * C::kTeams + Team<C>::number();
    return {int(u64(part) * steps_ / kParts), int(u64(part + 1) * steps_ / kParts)};
  }

  // For a warp that has kRows rows of a tile, from that corner on.
  template <int kRows, class E>
  DEVICE auto epilogue_of(const E& epilogue, const BlockTile& tile, u32 row, u32 column) const {
    using Layout = Fragment<kRows / 8, 1, 0, 8, kWarpN / 4, C::kRun, 4 * C::kRun>;
    const u32 lane = threadIdx.x % 32;
    return TileEpilogue<Layout, E>(epilogue, tile.batch, tile.row + row + lane / 4,
                                   tile.column + column + lane % 4 * C::kRun, m_, n_);
  }

  // Sums lie as a warp holds them, with the 16 bytes of its lanes side by side.
  static DEVICE u64 sums_offset(u32 block, u32 strip) {
    return (u64(block) * kStrips + strip) * (16 * kWarpN) + threadIdx.x % 32 * 4;
  }

  static DEVICE void add_pack(typename C::Accumulator* totals, const typename C::Accumulator* from) {
    const auto pack = load_pack<4>(from);
    UNROLL for (int e = 0; e < 4; ++e) totals[e] += pack[e];
  }

  // Leaves the block's totals with team 0. The others pass theirs through their own stages.
  template <class Loader>
  static DEVICE void add_up_teams(Accumulators& accumulators) {
    if constexpr (C::kTeams > 1) {
      constexpr u32 kRingBytes = C::kStages * Loader::kStageBytes;
      static_assert(4 * C::kTileM * C::kTileN <= kRingBytes);
      const auto place = [](int team, int i, int j) {
        return from_shared<typename C::Accumulator>(
            Team<C>::memory(kRingBytes) + team * kRingBytes +
            ((i * kWarpN / 2 + j) * Team<C>::kThreads + 4 * Team<C>::thread()) * 4);
      };
      if (Team<C>::number() != 0) {
        Team<C>::sync();
        UNROLL for (int i = 0; i < kWarpM / 16; ++i) {
          UNROLL for (int j = 0; j < kWarpN / 2; j += 4) store_pack<4>(place(0, i, j), accumulators[i] + j);
        }
      }
      __syncthreads();
      if (Team<C>::number() != 0) return;
      UNROLL for (int team = 1; team < C::kTeams; ++team) {
        UNROLL for (int i = 0; i < kWarpM / 16; ++i) {
          UNROLL for (int j = 0; j < kWarpN / 2; j += 4) add_pack(accumulators[i] + j, place(team, i, j));
        }
      }
    }
  }

  const Index batches_, m_, n_, steps_;
};
