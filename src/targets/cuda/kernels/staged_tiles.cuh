// An epilogue's way to and from memory by TMA, for GEMMs whose K is so short that this traffic is most of
// their work. From registers, a warp's access covers half of each of eight cache lines, and L2 takes as long
// for half a line as for a whole one. TMA moves whole lines, and loads a residual a tile ahead without
// holding registers.
//
// Each warp does this for its own rows, so no warp waits for another. It has a buffer with its part of a
// tile, in swizzled boxes of 16 rows and 128 bytes. With a residual it has two, which take turns. The result
// overwrites the residual in one, while the next tile's arrives in the other.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

/// For an epilogue that is not kStaged, they are null.
struct StagedMaps {
  const TensorMap *result = nullptr, *elements = nullptr;
};

/// The first row of a warp's part of a tile, and the tile's first column.
struct WarpCorner {
  int row, column;
};

/// F is the Fragment of a wgmma's accumulators. All of a warp calls each function.
template <class F, class E>
class StagedTiles {
 public:
  static constexpr int kBlocks = F::kRows / 2;
  /// In each of those. A quad's vectors span half of one.
  static constexpr int kBoxes = F::kColumns / E::kVector / 2;
  static constexpr int kBoxBytes = 16 * 128;
  static constexpr int kBufferBytes = kBlocks * kBoxes * kBoxBytes;
  static constexpr int kWarpBytes = E::kStagedElements ? 2 * kBufferBytes : E::kStaged ? kBufferBytes : 0;

  /// The block has kWarpBytes for each of its `warps` from `memory` on, and then two barriers for each.
  DEVICE StagedTiles(StagedMaps maps, u32 memory, int warps) : maps_(maps) {
    const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    buffers_ = memory + warp * kWarpBytes;
    full_ = Barrier{memory + warps * kWarpBytes}[2 * warp];
  }

  /// Follows pdl_wait().
  DEVICE void start(WarpCorner first) const {
    if constexpr (E::kStagedElements) {
      if (is_leader()) {
        full_[0].init(1);
        full_[1].init(1);
        fence_barrier_init();
        load(first, 0);
      }
    }
  }

  /// Runs `epilogue.finish(accumulator, take)` for the tile at `corner`. The warp's next is at `next`, if
  /// `has_next`.
  template <class Values, class Take>
  DEVICE void finish(TileEpilogue<F, E>& epilogue, Values accumulator, Take take, WarpCorner corner,
                     WarpCorner next, bool has_next) {
    if constexpr (!E::kStaged) {
      epilogue.finish(accumulator, take);
    } else {
      if (is_leader()) {
        tma_wait_for_reads();
        if (E::kStagedElements && has_next) load(next, at_.stage ^ 1);
      }
      __syncwarp();
      if constexpr (E::kStagedElements) full_[at_.stage].wait(at_.parity);
      const u32 buffer = buffers_ + at_.stage * kBufferBytes;
      const u32 row = threadIdx.x % 32 / 4;
      const u32 own = buffer + row * 128 + (threadIdx.x % 4 ^ row) * 16;
      epilogue.finish(accumulator, take, [&](int i, int vector) {
        return from_shared<void>((own ^ vector % 2 * 64) + i % 2 * 8 * 128 +
                                 (i / 2 * kBoxes + vector / 2) * kBoxBytes);
      });
      fence_async_proxy();
      __syncwarp();
      if (is_leader()) {
        for_each_box(corner,
                     [&](int offset, int x, int y) { tma_store(buffer + offset, *maps_.result, x, y); });
        tma_commit();
      }
      if constexpr (E::kStagedElements) at_.advance();
    }
  }

  DEVICE void end() const {
    if (E::kStaged && is_leader()) tma_wait_for_writes();
  }

 private:
  static DEVICE bool is_leader() { return threadIdx.x % 32 == 0; }

  template <class Visit>
  static DEVICE void for_each_box(WarpCorner corner, Visit visit) {
    UNROLL for (int box = 0; box < kBlocks * kBoxes; ++box)
        visit(box * kBoxBytes, corner.column + box % kBoxes * 8 * E::kVector, corner.row + box / kBoxes * 64);
  }

  DEVICE void load(WarpCorner corner, u32 stage) const {
    full_[stage].arrive_and_expect(kBufferBytes);
    for_each_box(corner, [&](int offset, int x, int y) {
      tma_load(buffers_ + stage * kBufferBytes + offset, *maps_.elements, full_[stage], x, y);
    });
  }

  StagedMaps maps_;
  u32 buffers_;
  Barrier full_;
  PipelineState<2> at_;
};
