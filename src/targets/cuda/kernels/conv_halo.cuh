// Convolutions with unit strides on wgmma (sm_90), which load each input pixel once for all of a filter's
// taps.
//
// An implicit GEMM loads its tile of pixels again for each tap, so with few filters L2 is its limit. Here TMA
// loads the tile with a halo around it, a patch, and each tap is a wgmma on a shifted part of that. The 64
// rows of a wgmma are a block of 8 x 8 pixels, or of 1 x 64 in a convolution along one axis.
//
// Patches pass through one ring of stages, and the taps' weights through another, each with its own producer
// thread. Two consumer warpgroups hold kBlocksM blocks each, as in gemm_wgmma.cuh. The rest of Config:
// - A tile is kBlocksY x kBlocksX blocks of kBlockHeight rows.
// - A patch is kPatchHeight x kPatchWidth pixels of kRowBytes, and arrives in kPieces boxes along x.
// - With kKeepsWeights, their ring holds them all, and is filled once.
// - If kBundle is not 0, each warp leaves a part of the column sums for each tile.
#pragma once

#include "column_sums.cuh"
#include "epilogue.cuh"
#include "hopper.cuh"

struct HaloSizes {
  /// Of the result.
  int images, depth, height, width, filters;
  int packed_filters, channel_steps;
  int taps_z, stride_z, dilation_z, pad_z, pad_y, pad_x;
};

template <class C>
class HaloConv {
 public:
  DEVICE HaloConv(const HaloSizes& sizes)
      : sizes_(sizes),
        tiles_x_((u32(sizes.width) + kTileWidth - 1) / kTileWidth),
        tiles_y_((u32(sizes.height) + kTileHeight - 1) / kTileHeight),
        tiles_n_((u32(sizes.filters) + C::kTileN - 1) / C::kTileN),
        places_(tiles_x_ * tiles_y_ * sizes.depth * sizes.images),
        tiles_(tiles_n_ * places_) {
    extern __shared__ char memory[];
    patches_ = (shared_address(memory) + 1023) & ~1023U;
    weights_ = patches_ + C::kPatchStages * kPatchPitch;
    patch_ring_.full = {weights_ + C::kWeightStages * kTapBytes};
    weight_ring_.full = patch_ring_.full[2 * C::kPatchStages];
    turn_ = weight_ring_.full[2 * C::kWeightStages];
  }

  template <class E>
  DEVICE void run(const TensorMap& x, const void* weights, const E& epilogue, float2* column_sums) {
    if (threadIdx.x == kConsumers) {
      prefetch_tensor_map(x);
      patch_ring_.init(C::kPingPong ? 4 : 8);
      weight_ring_.init(C::kPingPong ? 4 : 8);
      turn_[0].init(4);
      turn_[1].init(4);
      fence_barrier_init();
    }
    __syncthreads();
    pdl_launch_dependents();
    if (threadIdx.x >= kConsumers) {
      if constexpr (C::kMovesRegisters) setmaxnreg_decrease<C::kProducerRegisters>();
      if (threadIdx.x == kConsumers) load_patches(x);
      if (threadIdx.x == kConsumers + 32) load_weights(static_cast<const char*>(weights));
    } else {
      if constexpr (C::kMovesRegisters) setmaxnreg_increase<C::kConsumerRegisters>();
      consume(epilogue, column_sums);
    }
  }

 private:
  static constexpr int kConsumers = 256;
  static constexpr int kBlockWidth = 64 / C::kBlockHeight;
  static constexpr int kTileHeight = C::kBlocksY * C::kBlockHeight;
  static constexpr int kTileWidth = C::kBlocksX * kBlockWidth;
  static constexpr int kTaps = C::kTapsY * C::kTapsX;
  static constexpr int kPatchBytes = C::kPatchHeight * C::kPatchWidth * C::kRowBytes;
  static constexpr int kPatchPitch = (kPatchBytes + 1023) / 1024 * 1024;
  static constexpr int kTapBytes = C::kTileN * C::kRowBytes;

  static_assert(C::kBlocksY * C::kBlocksX == C::kBlocksM * (C::kPingPong ? 1 : 2));
  static_assert(C::kBlocksY == 1 || C::kBlocksM % C::kBlocksX == 0, "both warpgroups' blocks lie alike");
  static_assert(C::kPieces == 1 || (C::kPatchHeight == 1 && C::kPatchWidth % (8 * C::kPieces) == 0));
  static_assert(C::kPatchStages >= 2 && C::kWeightStages >= 2, "a stage is released a step late");

  using Accumulators = typename C::Accumulator[C::kBlocksM][C::kTileN / 2];

  struct Tile {
    int column, x, y, plane;
  };

  static DEVICE constexpr int block_y(int block) { return block / C::kBlocksX * C::kBlockHeight; }
  static DEVICE constexpr int block_x(int block) { return block % C::kBlocksX * kBlockWidth; }

  // A thread has two rows of each block, eight apart.
  struct Layout : Fragment<2 * C::kBlocksM, 2, 8, 64, C::kTileN / 4, C::kRun, 4 * C::kRun> {
    int width;

    static DEVICE constexpr int y(int i) { return block_y(i / 2) + i % 2 * 8 / kBlockWidth; }
    static DEVICE constexpr int x(int i) { return block_x(i / 2) + i % 2 * 8 % kBlockWidth; }
    DEVICE int row(int i) const { return y(i) * width + x(i); }
  };

  DEVICE u32 place_of(u32 number) const { return in_order(number / tiles_n_, places_); }

  DEVICE Tile tile_of(u32 number) const {
    const u32 place = place_of(number);
    return {int(number % tiles_n_ * C::kTileN), int(place % tiles_x_ * kTileWidth),
            int(place / tiles_x_ % tiles_y_ * kTileHeight), int(place / tiles_x_ / tiles_y_)};
  }

  DEVICE u32 patches_per_tile() const { return sizes_.taps_z * sizes_.channel_steps; }

  DEVICE void load_patches(const TensorMap& map) const {
    constexpr int kPieceWidth = C::kPatchWidth / C::kPieces;
    PipelineState<C::kPatchStages> at;
    pdl_wait();
    for (u32 number = blockIdx.x; number < tiles_; number += gridDim.x) {
      const Tile tile = tile_of(number);
      const int image = u32(tile.plane) / sizes_.depth;
      int z = u32(tile.plane) % sizes_.depth * sizes_.stride_z - sizes_.pad_z;
#pragma unroll 1
      for (int tap = 0; tap < sizes_.taps_z; ++tap, z += sizes_.dilation_z) {
#pragma unroll 1
        for (int step = 0; step < sizes_.channel_steps; ++step, at.advance()) {
          const Barrier full = patch_ring_.acquire(at, kPatchBytes);
          UNROLL for (int x = 0; x < C::kPatchWidth; x += kPieceWidth) {
            tma_load(patches_ + at.stage * kPatchPitch + x * C::kRowBytes, map, full, step * C::kTileK,
                     tile.x - sizes_.pad_x + x, tile.y - sizes_.pad_y, z, image);
          }
        }
      }
    }
  }

  // They are packed as for gemm_wgmma.cuh: [tap][channel step][filter][kRowBytes].
  DEVICE void load_weights(const char* weights) const {
    PipelineState<C::kWeightStages> at;
    for (u32 number = blockIdx.x; number < tiles_; number += gridDim.x) {
      const u32 column = number % tiles_n_ * C::kTileN;
#pragma unroll 1
      for (u32 patch = 0; patch < patches_per_tile(); ++patch) {
        u32 step = patch / sizes_.channel_steps * kTaps * sizes_.channel_steps + patch % sizes_.channel_steps;
#pragma unroll 1
        for (int tap = 0; tap < kTaps; ++tap, step += sizes_.channel_steps, at.advance()) {
          tma_load_bulk(weights_ + at.stage * kTapBytes,
                        weights + (u64(step) * sizes_.packed_filters + column) * C::kRowBytes, kTapBytes,
                        weight_ring_.acquire(at, kTapBytes));
        }
      }
      if constexpr (C::kKeepsWeights) break;
    }
  }

  DEVICE void main_loop(Accumulators& accumulators, PipelineState<C::kPatchStages>& patch,
                        PipelineState<C::kWeightStages>& tap, u32 first_block, u32 warpgroup) const {
    // In a descriptor's units of 16 bytes.
    constexpr int kNextPixel = C::kRowBytes / 16;
    constexpr int kGroupPitch = C::kBlockHeight == 1 ? 8 : C::kPatchWidth;
    const u32 own = (block_y(first_block) * C::kPatchWidth + block_x(first_block)) * C::kRowBytes;
    const u32 steps = patches_per_tile();
    u32 last_patch = 0;
    u32 last_tap = 0;
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, patch.advance()) {
      const u64 corner =
          smem_descriptor<C::kRowBytes, kGroupPitch>(patches_ + patch.stage * kPatchPitch + own);
      patch_ring_.wait(patch);
#pragma unroll 1
      for (int y = 0; y < C::kTapsY; ++y) {
        UNROLL for (int x = 0; x < C::kTapsX; ++x, tap.advance()) {
          const u64 a = corner + (y * C::kDilationY * C::kPatchWidth + x * C::kDilationX) * kNextPixel;
          const u64 b = smem_descriptor<C::kRowBytes>(weights_ + tap.stage * kTapBytes);
          const bool is_first = step == 0 && y == 0 && x == 0;
          weight_ring_.wait(tap);
          wgmma_fence();
          UNROLL for (int k = 0; k < C::kRowBytes / 32; ++k) {
            UNROLL for (int block = 0; block < C::kBlocksM; ++block) {
              C::mma(accumulators[block],
                     a + (block_y(block) * C::kPatchWidth + block_x(block)) * kNextPixel + 2 * k, b + 2 * k,
                     k > 0 || !is_first);
            }
          }
          wgmma_commit();
          wgmma_wait<1>();
          if (!C::kKeepsWeights && !is_first) weight_ring_.release(last_tap);
          if (step > 0 && y == 0 && x == 0) patch_ring_.release(last_patch);
          last_tap = tap.stage;
        }
      }
      last_patch = patch.stage;
    }
    if (C::kPingPong && threadIdx.x % 32 == 0) turn_[warpgroup ^ 1].arrive();
    wgmma_wait<0>();
    UNROLL for (int block = 0; block < C::kBlocksM; ++block) fence_operands(accumulators[block]);
    if constexpr (!C::kKeepsWeights) weight_ring_.release(last_tap);
    patch_ring_.release(last_patch);
  }

  template <class E>
  DEVICE void consume(const E& epilogue, float2* column_sums) const {
    const u32 warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
    const u32 first_block = C::kPingPong ? 0 : warpgroup * C::kBlocksM;
    const int row_in_block = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    PipelineState<C::kPatchStages> patch;
    PipelineState<C::kWeightStages> tap;
    // In ping-pong, each warpgroup skips the stages of the other's tiles.
    const auto skip_tile = [&] {
      patch.skip(patches_per_tile());
      tap.skip(patches_per_tile() * kTaps);
    };
    if (C::kPingPong && warpgroup == 1) skip_tile();
    u32 round = 0;
    for (u32 number = blockIdx.x + (C::kPingPong ? warpgroup * gridDim.x : 0); number < tiles_;
         number += gridDim.x * (C::kPingPong ? 2 : 1), ++round) {
      const Tile tile = tile_of(number);
      const int y = tile.y + block_y(first_block) + row_in_block / kBlockWidth;
      const int x = tile.x + block_x(first_block) + row_in_block % kBlockWidth;
      const int column = tile.column + threadIdx.x % 4 * C::kRun;
      u32 inside = 0;
      UNROLL for (int i = 0; i < Layout::kRows; ++i) inside |=
          u32(y + Layout::y(i) < sizes_.height && x + Layout::x(i) < sizes_.width) << i;
      TileEpilogue<Layout, E> tile_epilogue(epilogue, 0, (tile.plane * sizes_.height + y) * sizes_.width + x,
                                            column,
                                            sizes_.images * sizes_.depth * sizes_.height * sizes_.width,
                                            sizes_.filters, inside, {{}, sizes_.width});
      tile_epilogue.prefetch_constants();
      if (round == 0) pdl_wait();
      tile_epilogue.prefetch_inputs();
      if constexpr (C::kPingPong) turn_[warpgroup].wait((round & 1) ^ warpgroup ^ 1);
      if constexpr (C::kKeepsWeights) tap = {};
      Accumulators accumulators;
      main_loop(accumulators, patch, tap, first_block, warpgroup);
      if constexpr (C::kPingPong) skip_tile();
      const auto accumulator = [&](int i, int j) { return accumulators[i / 2][accumulator_place(i % 2, j)]; };
      if constexpr (C::kBundle > 0) {
        constexpr u32 kWarps = C::kPingPong ? 4 : 8;
        float2* part = column_sums + place_of(number) * kWarps + threadIdx.x / 32 % kWarps;
        tile_epilogue.finish(accumulator, ColumnSums<Layout, E, C::kBundle>(part, places_ * kWarps, column,
                                                                            sizes_.filters, inside));
      } else {
        tile_epilogue.finish(accumulator);
      }
    }
  }

  const HaloSizes sizes_;
  const u32 tiles_x_, tiles_y_, tiles_n_, places_, tiles_;
  u32 patches_, weights_;
  Ring<C::kPatchStages> patch_ring_;
  Ring<C::kWeightStages> weight_ring_;
  Barrier turn_;
};
