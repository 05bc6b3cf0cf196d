// How the operands of a GEMM get into a pipeline stage by TMA. A stage holds kTileK elements of K, which are
// kRowBytes, for each row of A and each column of B, swizzled as wgmma expects.
#pragma once

#include "hopper.cuh"
#include "tile_scheduler.cuh"

/// A plain K-major matrix as A.
template <class C>
struct MatrixLoader {
  const TensorMap& map;

  /// Loads one tile's steps in order.
  struct Cursor {
    int row;
  };
  DEVICE Cursor start(TileCorner tile, u32 /*step*/) const { return {tile.row}; }
  DEVICE void load_next(Cursor& at, u32 step, u32 to, Barrier full) const {
    tma_load(to, map, full, step * C::kTileK, at.row);
  }
};

/// The windows of channels-last images as A. K runs over the filter's taps, and within each over the
/// channels, which fill whole steps.
template <class C>
struct Im2colLoader {
  const TensorMap& map;
  int output_height, output_width, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, kernel_width;
  int channel_steps;
  /// With kGrouped, each run of `block_columns` reads its own run of `block_channels`.
  int block_columns, block_channels;
  /// With kVolume.
  int output_depth, stride_z, pad_z, dilation_z, kernel_height;

  struct Cursor {
    int first_channel, x, y, z, n, channel_step, tap_x, tap_y, tap_z;
  };
  DEVICE Cursor start(TileCorner tile, u32 step) const {
    const u32 row = tile.row;
    const u32 plane = row / output_width / output_height;
    const u32 kernel_row = step / channel_steps / kernel_width;
    return {C::kGrouped ? int(u32(tile.column) / block_columns * block_channels) : 0,
            int(row % output_width) * stride_x - pad_x,
            int(row / output_width % output_height) * stride_y - pad_y,
            C::kVolume ? int(plane % output_depth) * stride_z - pad_z : 0,
            int(C::kVolume ? plane / output_depth : plane),
            int(step % channel_steps),
            int(step / channel_steps % kernel_width),
            int(C::kVolume ? kernel_row % kernel_height : kernel_row),
            C::kVolume ? int(kernel_row / kernel_height) : 0};
  }
  DEVICE void load_next(Cursor& at, u32 /*step*/, u32 to, Barrier full) const {
    const int channel = at.first_channel + at.channel_step * C::kTileK;
    if constexpr (C::kVolume) {
      tma_load_im2col(to, map, full, channel, at.x, at.y, at.z, at.n, at.tap_x * dilation_x,
                      at.tap_y * dilation_y, at.tap_z * dilation_z);
    } else {
      tma_load_im2col(to, map, full, channel, at.x, at.y, at.n, at.tap_x * dilation_x, at.tap_y * dilation_y);
    }
    if (++at.channel_step < channel_steps) return;
    at.channel_step = 0;
    if (++at.tap_x < kernel_width) return;
    at.tap_x = 0;
    if (++at.tap_y < kernel_height || !C::kVolume) return;
    at.tap_y = 0;
    ++at.tap_z;
  }
};

/// Two convolutions as one A. The second's steps follow the first's.
template <class First, class Second>
struct SummedLoader : First {
  Second second;
  u32 first_steps;

  struct Cursor {
    typename First::Cursor first;
    typename Second::Cursor second;
  };
  DEVICE Cursor start(TileCorner tile, u32 step) const {
    prefetch_tensor_map(second.map);
    return {First::start(tile, step), second.start(tile, step < first_steps ? 0 : step - first_steps)};
  }
  DEVICE void load_next(Cursor& at, u32 step, u32 to, Barrier full) const {
    if (step < first_steps) {
      First::load_next(at.first, step, to, full);
    } else {
      second.load_next(at.second, step - first_steps, to, full);
    }
  }
};

template <class First, class Second>
DEVICE SummedLoader<First, Second> summed_loader(const First& first, const Second& second, u32 first_steps) {
  return {first, second, first_steps};
}

/// A batch of matrices, as A or as B. TMA swizzles them on the way.
template <class C>
struct BatchLoader : MappedMatrices {
  /// A tensor map cannot be empty. So where K is 0, `first_k` lies beyond the map, and zeros arrive.
  int heads, first_k;

  using Cursor = TileCorner;
  DEVICE Cursor start(TileCorner tile, u32 /*step*/) const { return tile; }
  DEVICE void load_next(Cursor& tile, u32 step, u32 to, Barrier full) const {
    load_box(tile, to, full, tile.row, first_k + step * C::kTileK);
  }

  /// An N-major B lies in a stage as slabs of 64 columns.
  DEVICE void load(const GemmSizes&, TileCorner tile, u32 step, u32 /*rank*/, u32 to, Barrier full) const {
    static_assert(!C::kMulticast && C::kRun == 2, "its columns are neither shared out nor permuted");
    if constexpr (C::kBIsKMajor) {
      load_box(tile, to, full, tile.column, first_k + step * C::kTileK);
    } else {
      UNROLL for (int column = 0; column < C::kTileN; column += 64)
          load_box(tile, to + column * C::kRowBytes, full, first_k + step * C::kTileK, tile.column + column);
    }
  }
  DEVICE void prefetch(const GemmSizes&, TileCorner, u32 /*step*/) const {}

 private:
  DEVICE void load_box(TileCorner tile, u32 to, Barrier full, int row, int column) const {
    MappedMatrices::load(to, full, u32(tile.batch) / heads, u32(tile.batch) % heads, row, column);
  }
};

/// Packed weights as B. They lie as [step][column][kRowBytes], already swizzled, so a stage of them is one
/// contiguous copy. The last tile of a step may read on into the next step, or into the padding behind the
/// weights; those columns of the result are not stored.
template <class C>
struct PackedWeightLoader {
  static constexpr int kBytes = C::kTileN * C::kRowBytes;

  const void* weights;

  DEVICE void load(const GemmSizes& sizes, TileCorner tile, u32 step, u32 rank, u32 to, Barrier full) const {
    const char* from = address(sizes, tile, step);
    if constexpr (C::kMulticast) {
      // Each block loads half, for both.
      tma_multicast_bulk(to + rank * (kBytes / 2), from + rank * (kBytes / 2), kBytes / 2, full);
    } else {
      tma_load_bulk(to, from, kBytes, full);
    }
  }
  DEVICE void prefetch(const GemmSizes& sizes, TileCorner tile, u32 step) const {
    prefetch_to_l2(address(sizes, tile, step), kBytes);
  }
  DEVICE const char* address(const GemmSizes& sizes, TileCorner tile, u32 step) const {
    return static_cast<const char*>(weights) + (u64(step) * sizes.packed_n + tile.column) * C::kRowBytes;
  }
};
