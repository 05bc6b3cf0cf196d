// Convolutions with unit strides on mma.sync, which load each input pixel once for all of a filter's taps.
//
// A stage of mma_pipeline.cuh holds kRowBytes of channels: of a patch, which is a tile of pixels with a halo
// around it, and of the weights of all taps in the plane. ldmatrix takes an address for each row, so a tap's
// A is just a shifted part of the patch. The 16 rows of an MMA are a block of kBlockHeight lines of pixels: 2
// x 8, or 1 x 16 in a convolution along one axis.
//
// The rest of Config:
// - A tile is kTileHeight x kTileWidth pixels, and a patch kPatchHeight x kPatchWidth.
// - If kBundle is not 0, each warp leaves a part of the column sums for each tile.
// - kEarlyEpilogue and kRun are as in gemm_mma.cuh.
#pragma once

#include "column_sums.cuh"
#include "epilogue.cuh"
#include "mma_loaders.cuh"

template <class C>
class MmaHaloConv {
 public:
  using T = typename C::Element;

  struct Tile {
    Index column, x, y, plane;
  };

  /// `x` has only the sizes of the image, and its padding, which may be known only at run time.
  DEVICE MmaHaloConv(const Im2col<T, C::kVolume>& x, const PackedWeights& weights, Index images,
                     Index filters)
      : x_(x),
        weights_(weights),
        filters_(filters),
        tiles_x_(u32(x.output_width + C::kTileWidth - 1) / C::kTileWidth),
        tiles_y_(u32(x.output_height + C::kTileHeight - 1) / C::kTileHeight),
        tiles_n_(u32(filters + C::kTileN - 1) / C::kTileN),
        places_(tiles_x_ * tiles_y_ * u32(x.output_depth * images)) {}

  DEVICE u32 first() const { return blockIdx.x; }
  DEVICE u32 next(u32 number) const { return number + gridDim.x; }
  DEVICE bool exists(u32 number) const { return number < tiles_n_ * places_; }
  DEVICE Tile tile(u32 number) const {
    const u32 place = place_of(number);
    return {Index(number % tiles_n_ * C::kTileN), Index(place % tiles_x_ * C::kTileWidth),
            Index(place / tiles_x_ % tiles_y_ * C::kTileHeight), Index(place / tiles_x_ / tiles_y_)};
  }

  template <class E>
  DEVICE void run(const E& epilogue, float2* column_sums) const {
    pdl_launch_dependents();
    MmaPipeline<C, Loader, MmaHaloConv> pipeline(Loader{*this}, *this, {0, C::kTapsZ * C::kChannelSteps});
    pipeline.fill();
#pragma unroll 1
    for (u32 number = first(); exists(number); number = next(number)) {
      const Tile own = tile(number);
      const Index y = own.y + block_y(first_block());
      const Index x = own.x + block_x(first_block()) + threadIdx.x % 32 / 4;
      const Index column = own.column + Team<C>::warp_column() + threadIdx.x % 4 * C::kRun;
      u32 inside = 0;
      UNROLL for (int i = 0; i < Layout::kRows; ++i) inside |=
          u32(y + Layout::y(i) < x_.output_height && x + Layout::x(i) < x_.output_width) << i;
      TileEpilogue<Layout, E> tile_epilogue(epilogue, 0,
                                            (own.plane * x_.output_height + y) * x_.output_width + x, column,
                                            x_.lines, filters_, inside, {{}, x_.output_width});
      const auto prefetch = [&] {
        tile_epilogue.prefetch_constants();
        tile_epilogue.prefetch_inputs();
      };
      if constexpr (C::kEarlyEpilogue) prefetch();
      typename Team<C>::Accumulators accumulators = {};
      pipeline.multiply(accumulators);
      if constexpr (!C::kEarlyEpilogue) prefetch();
      const auto accumulator = [&](int i, int j) { return accumulators[i / 2][accumulator_place(i % 2, j)]; };
      if constexpr (C::kBundle > 0) {
        float2* part = column_sums + place_of(number) * C::kWarpsM + first_block() / kWarpBlocks;
        tile_epilogue.finish(accumulator, ColumnSums<Layout, E, C::kBundle>(part, places_ * C::kWarpsM,
                                                                            column, filters_, inside));
      } else {
        tile_epilogue.finish(accumulator);
      }
      if constexpr (!C::kPersistent) return;
    }
  }

 private:
  static constexpr int kBlockWidth = 16 / C::kBlockHeight;
  static constexpr int kBlocksX = C::kTileWidth / kBlockWidth;
  static constexpr int kWarpBlocks = Team<C>::kWarpM / 16;
  static_assert(C::kTileHeight * C::kTileWidth == C::kTileM && C::kTeams == 1);
  static_assert(C::kTileHeight == 1 || kWarpBlocks % kBlocksX == 0, "the blocks of all warps lie alike");

  static DEVICE constexpr int block_y(int block) { return block / kBlocksX * C::kBlockHeight; }
  static DEVICE constexpr int block_x(int block) { return block % kBlocksX * kBlockWidth; }
  static DEVICE int first_block() { return Team<C>::warp_row() / 16; }

  // A thread has two rows of each block, eight apart.
  struct Layout : Fragment<2 * kWarpBlocks, 1, 0, 8, Team<C>::kWarpN / 4, C::kRun, 4 * C::kRun> {
    Index width;

    static DEVICE constexpr int y(int i) { return block_y(i / 2) + i % 2 * 8 / kBlockWidth; }
    static DEVICE constexpr int x(int i) { return block_x(i / 2) + i % 2 * 8 % kBlockWidth; }
    DEVICE Index row(int i) const { return y(i) * width + x(i); }
  };

  // With cp.async the loops over a stage's chunks stay rolled, or the compiler would keep each one's address
  // in a register.
  struct Loader {
    static constexpr int kTaps = C::kTapsY * C::kTapsX;
    static constexpr int kChunks = C::kRowBytes / 16;
    static constexpr int kBlocks = kTaps * kChunks / 2;
    static constexpr int kTapBytes = C::kTileN * C::kRowBytes;
    static constexpr int kPixels = C::kPatchHeight * C::kPatchWidth;
    static constexpr int kPitch = C::kRowBytes + 16;
    static constexpr int kStageBytes = kTaps * kTapBytes + (kPixels * kPitch + 127) / 128 * 128;

    /// The pixels, and the bytes of a tap's weights, that the block copies at once.
    static constexpr int kPixelPass = Team<C>::kThreads / kChunks;
    static constexpr int kWeightPass = Team<C>::kThreads * 16;
    static constexpr int kPixelCopies = (kPixels + kPixelPass - 1) / kPixelPass;
    static constexpr int kTapCopies = (kTapBytes + kWeightPass - 1) / kWeightPass;

    const MmaHaloConv& conv;
    Tile own;
    ChunkCopies<kPixelCopies, true> pixel_copies;
    ChunkCopies<kTapCopies * kTaps, true> weight_copies;

    static DEVICE u32 weights_of(u32 stage) { return Team<C>::memory(0) + stage * kStageBytes; }
    static DEVICE PaddedMatrix<kPitch> patch_of(u32 stage) { return {weights_of(stage) + kTaps * kTapBytes}; }

    DEVICE void start(const Tile& tile, int /*step*/) { own = tile; }

    DEVICE void load_a(u32 stage, u32 step, bool wanted, Portion portion) {
      if (portion.number != 0 || (kHasAmperePtx && !wanted)) return;
      const auto& x = conv.x_;
      const u32 chunk = threadIdx.x % kChunks;
      const Index channel = step % C::kChannelSteps * C::kTileK + chunk * kChunk<T>;
      const Index z = plain_mod(own.plane, x.output_depth) * x.stride_z - x.pad_z +
                      step / C::kChannelSteps * x.dilation_z;
      const T* plane =
          x.data + (plain_div(own.plane, x.output_depth) * x.image_stride + z * x.z_stride + channel);
      const bool exists = channel < x.channels && in_range(z, x.depth);
#pragma unroll(kHasAmperePtx ? 2 : kPixelCopies)
      for (int i = 0; i < kPixelCopies; ++i) {
        const u32 pixel = threadIdx.x / kChunks + i * kPixelPass;
        const Index row = own.y - x.pad_y + pixel / C::kPatchWidth;
        const Index column = own.x - x.pad_x + pixel % C::kPatchWidth;
        pixel_copies.start(i, patch_of(stage).at(pixel, chunk), wanted && pixel < kPixels, [&](int) {
          return Guarded<T>{plane + (row * x.y_stride + column * x.x_stride),
                            exists && in_range(row, x.height) && in_range(column, x.width)};
        });
      }
    }

    // They are packed as [tap][channel step][filter][kRowBytes].
    DEVICE void load_b(u32 stage, u32 step, bool wanted, Portion portion) {
      if (portion.number != 0 || (kHasAmperePtx && !wanted)) return;
      const u64 step_bytes = u64(conv.weights_.columns) * C::kRowBytes;
      const char* first_tap =
          static_cast<const char*>(conv.weights_.data) + own.column * C::kRowBytes +
          (step / C::kChannelSteps * kTaps * C::kChannelSteps + step % C::kChannelSteps) * step_bytes;
#pragma unroll(kHasAmperePtx ? 1 : kTapCopies)
      for (int i = 0; i < kTapCopies; ++i) {
        const u32 offset = threadIdx.x * 16 + i * kWeightPass;
        UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          weight_copies.start(i * kTaps + tap, weights_of(stage) + offset + tap * kTapBytes,
                              wanted && offset < kTapBytes, [&](int) {
                                return Guarded<char>{first_tap + offset + tap * C::kChannelSteps * step_bytes,
                                                     true};
                              });
        }
      }
    }
    DEVICE void prefetch_b(StepRange) const {}
    DEVICE void commit() const {
      pixel_copies.finish();
      weight_copies.finish();
      cp_async_commit();
    }
    DEVICE void wait(u32 /*stage*/) const { cp_async_wait<C::kStages - 2>(); }

    static DEVICE void read(KBlock<C>& fragments, u32 stage, int block) {
      const int tap = block / (kChunks / 2);
      const int chunk = block % (kChunks / 2) * 2;
      const u32 lane = threadIdx.x % 32;
      const u32 own_pixel = (block_y(first_block()) + lane % 16 / kBlockWidth) * C::kPatchWidth +
                            block_x(first_block()) + lane % kBlockWidth;
      const int shift = tap / C::kTapsX * C::kDilationY * C::kPatchWidth + tap % C::kTapsX * C::kDilationX;
      UNROLL for (int i = 0; i < kWarpBlocks; ++i) ldmatrix<false>(
          fragments.a[i],
          patch_of(stage).at(own_pixel, lane / 16, shift + block_y(i) * C::kPatchWidth + block_x(i), chunk));
      const SwizzledMatrix<C::kRowBytes> weights{weights_of(stage) + Team<C>::warp_column() * C::kRowBytes};
      UNROLL for (int j = 0; j < Team<C>::kWarpN / 16; ++j)
          load_fragment_b(fragments.b[j], weights, tap * C::kTileN + 16 * j, chunk);
    }
  };

  DEVICE u32 place_of(u32 number) const { return in_order(number / tiles_n_, places_); }

  const Im2col<T, C::kVolume>& x_;
  const PackedWeights& weights_;
  const Index filters_;
  const u32 tiles_x_, tiles_y_, tiles_n_, places_;
};
