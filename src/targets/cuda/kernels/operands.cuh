// The operands of a GEMM, as the kernels without TMA address them. A line is a row of A or a column of B, and
// so runs along K. An element is found in two halves, line() and locate(), so that a loader can keep the
// first for all steps. Outside the operand, elements count as zero.
#pragma once

#include "common.cuh"

/// The tile scheduler: the tile of the result that this block of a one-dimensional grid computes.
struct BlockTile {
  Index batch, row, column;

  DEVICE BlockTile(Index rows, Index columns, int tile_rows, int tile_columns) {
    const Index across = plain_div(columns + tile_columns - 1, Index(tile_columns));
    const Index down = plain_div(rows + tile_rows - 1, Index(tile_rows));
    const Index rest = plain_div(Index(blockIdx.x), across);
    column = plain_mod(Index(blockIdx.x), across) * tile_columns;
    row = Index(in_order(plain_mod(rest, down), down)) * tile_rows;
    batch = plain_div(rest, down);
  }
};

template <class T>
struct StridedMatrices {
  const T* data;
  Index heads, group_stride, head_stride;
  Index lines, line_stride, size_k, k_stride;

  using Line = Guarded<T>;
  using KOffset = Index;

  DEVICE Index batch_of(const BlockTile& tile) const { return tile.batch; }
  DEVICE Line line(Index batch, Index index) const {
    return {data + plain_div(batch, heads) * group_stride + plain_mod(batch, heads) * head_stride +
                index * line_stride,
            index < lines};
  }
  DEVICE KOffset locate(Index k) const { return k; }
  DEVICE Guarded<T> at(Line start, KOffset k) const {
    return {start.address + k * k_stride, start.exists && k < size_k};
  }
};

/// The A of an implicit GEMM over channels-last images: a line is an output pixel, and K runs over the taps
/// of the filter and, within each, the channels.
template <class T, bool kVolume = false>
struct Im2col {
  const T* data;
  Index lines, size_k;
  Index image_stride, y_stride, x_stride;
  Index height, width, channels, output_height, output_width, kernel_width;
  Index stride_y, stride_x, dilation_y, dilation_x, pad_y, pad_x;
  /// If not 0, each run of this many columns reads its own run of `channels`, and counts as a batch.
  Index block_columns;

  /// Only for volumes.
  Index z_stride, depth, output_depth, kernel_height, stride_z, dilation_z, pad_z;

  struct Place {
    Index offset, y, x, z;
  };
  using Line = Place;
  using KOffset = Place;

  DEVICE Index batch_of(const BlockTile& tile) const {
    return block_columns == 0 ? 0 : plain_div(tile.column, block_columns);
  }
  DEVICE Line line(Index block, Index pixel) const {
    const Index row = plain_div(pixel, output_width);
    const Index y = plain_mod(row, output_height) * stride_y - pad_y;
    const Index x = plain_mod(pixel, output_width) * stride_x - pad_x;
    const Index plane = plain_div(row, output_height);
    const Index z = kVolume ? plain_mod(plane, output_depth) * stride_z - pad_z : 0;
    const Index image = kVolume ? plain_div(plane, output_depth) : plane;
    return {image * image_stride + z * z_stride + y * y_stride + x * x_stride + block * channels,
            pixel < lines ? y : kOutside, x, z};
  }
  DEVICE KOffset locate(Index k) const {
    const Index tap = plain_div(k, channels);
    const Index row = plain_div(tap, kernel_width);
    const Index z = kVolume ? plain_div(row, kernel_height) * dilation_z : 0;
    const Index y = (kVolume ? plain_mod(row, kernel_height) : row) * dilation_y;
    const Index x = plain_mod(tap, kernel_width) * dilation_x;
    return {z * z_stride + y * y_stride + x * x_stride + plain_mod(k, channels), k < size_k ? y : kOutside, x,
            z};
  }
  DEVICE Guarded<T> at(const Line& pixel, const KOffset& tap) const {
    return {data + (pixel.offset + tap.offset), in_range(pixel.y + tap.y, height) &&
                                                    in_range(pixel.x + tap.x, width) &&
                                                    (!kVolume || in_range(pixel.z + tap.z, depth))};
  }

  /// A y that puts any sum of two outside the image, so that one test covers padding and the ends of M and K.
  static constexpr Index kOutside = -(Index(1) << (8 * sizeof(Index) - 3));
};
