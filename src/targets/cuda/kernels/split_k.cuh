// Split-K within a cluster: the blocks add up their accumulators through distributed shared memory, in a
// fixed order and with no atomics, so the result is the same on every run.
#pragma once

#include "hopper.cuh"

/// For one warpgroup with a tile of 64 x kTileN. The tile is cut into eight strips of eight rows: the upper
/// and the lower half of each warp's 16. The block of rank r finishes the strips whose number is r modulo
/// kSplitK, so the epilogue is shared out too.
template <class C>
struct SplitKReduction {
  static_assert(8 % C::kSplitK == 0);
  static constexpr int kStripBytes = 8 * C::kTileN * 4;
  /// What a block receives: its own strips from each of the others.
  static constexpr int kBytes = (C::kSplitK - 1) * (8 / C::kSplitK) * kStripBytes;

  u32 inbox;
  /// Its phase ends when all of kBytes have arrived.
  Barrier received;
  u32 rank;

  DEVICE u32 strip(int half) const { return threadIdx.x / 32 + 4 * half; }
  DEVICE bool owns(int half) const { return strip(half) % C::kSplitK == rank; }

  /// Afterwards the thread has the totals of the rows that it owns().
  DEVICE void reduce(typename C::Accumulator (&accumulators)[C::kTileN / 2]) const {
    using Accumulator = typename C::Accumulator;
    // A thread sends 16 bytes at a time, and the 32 of a warp lie side by side.
    constexpr int kWarpBytes = 32 * 16;
    const auto place = [&](int half, u32 sender) {
      return inbox + (sender * (8 / C::kSplitK) + strip(half) / C::kSplitK) * kStripBytes +
             threadIdx.x % 32 * 16;
    };
    UNROLL for (int half = 0; half < 2; ++half) {
      if (owns(half)) continue;
      const u32 owner = strip(half) % C::kSplitK;
      const u32 to = map_to_rank(place(half, rank - (rank > owner)), owner);
      const u32 barrier = map_to_rank(received.address, owner);
      UNROLL for (int j = 0; j < C::kTileN / 16; ++j) {
        // Of every eight accumulators, 0, 1, 4 and 5 are in the upper row, and the others in the lower.
        const Accumulator* row = accumulators + 8 * j + 2 * half;
        store_async(to + j * kWarpBytes, barrier, row[0], row[1], row[4], row[5]);
      }
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      if (!owns(half)) continue;
      received.wait(0);
      UNROLL for (int sender = 0; sender < C::kSplitK - 1; ++sender) {
        UNROLL for (int j = 0; j < C::kTileN / 16; ++j) {
          const Pack<Accumulator, 4> share = load_pack<4>(static_cast<const Accumulator*>(
              __cvta_shared_to_generic(place(half, sender) + j * kWarpBytes)));
          Accumulator* row = accumulators + 8 * j + 2 * half;
          row[0] += share[0];
          row[1] += share[1];
          row[4] += share[2];
          row[5] += share[3];
        }
      }
    }
  }
};
