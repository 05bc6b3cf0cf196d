// The operands of a GEMM, as the kernels without TMA address them. A line is a row of A or a column of B, and
// so runs along K. An element is found in two halves, line() and locate(), so that a loader can keep the
// first for all steps. Outside the operand, elements count as zero.
#pragma once

#include "common.cuh"

/// The corner of a tile of the result.
struct BlockTile {
  Index batch, row, column;

  DEVICE BlockTile(Index batch, Index row, Index column) : batch(batch), row(row), column(column) {}

  /// The tile of that number. Tiles go down a band of eight rows before they go across, so that those which
  /// run together share both of their operands in L2.
  DEVICE BlockTile(u32 number, Index rows, Index columns, int tile_rows, int tile_columns) {
    constexpr u32 kBand = 8;
    const u32 across = plain_div(columns + tile_columns - 1, Index(tile_columns));
    const u32 down = plain_div(rows + tile_rows - 1, Index(tile_rows));
    batch = number / (across * down);
    number %= across * down;
    const u32 band = across > kBand ? kBand : 1;
    const u32 first = number / (band * across) * band;
    const u32 height = band == 1 ? 1 : lesser(down - first, band);
    number -= first * across;
    column = Index(number / height) * tile_columns;
    row = Index(in_order(first + number % height, down)) * tile_rows;
  }
};

template <class T>
struct StridedMatrices {
  /// Whether it has later_line().
  static constexpr bool kHasEvenLines = true;

  const T* data;
  Index heads, group_stride, head_stride;
  Index lines, line_stride, size_k, k_stride;

  struct Line {
    const T* address;
    /// The lines from this one on.
    Index left;
  };
  using KOffset = Index;

  DEVICE Index batch_of(const BlockTile& tile) const { return tile.batch; }
  DEVICE Line line(Index batch, Index index) const {
    return {data + plain_div(batch, heads) * group_stride + plain_mod(batch, heads) * head_stride +
                index * line_stride,
            lines - index};
  }
  DEVICE Line later_line(Line start, int count) const {
    return {start.address + count * line_stride, start.left - count};
  }
  DEVICE KOffset locate(Index k) const { return k; }
  DEVICE Guarded<T> at(Line start, KOffset k) const {
    return {start.address + k * k_stride, start.left > 0 && k < size_k};
  }
};

/// The A of an implicit GEMM over channels-last images: a line is an output pixel, and K runs over the taps
/// of the filter and, within each, the channels.
template <class T, bool kVolume = false>
struct Im2col {
  static constexpr bool kHasEvenLines = false;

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

/// The same for a filter of at most 31 planes, rows and columns in all. A line keeps a bit for each of those
/// that lies in the padding, which takes half the registers of its place, and one test for each element.
template <class T, int kDepth, int kHeight, int kWidth, bool kVolume>
struct MaskedIm2col : Im2col<T, kVolume> {
  using Base = Im2col<T, kVolume>;
  /// Set in every line, and in a tap beyond K.
  static constexpr u32 kBeyond = 1U << 31;
  static_assert(kDepth + kHeight + kWidth <= 31);

  struct Line {
    Index offset;
    u32 outside;
  };
  struct KOffset {
    Index offset;
    u32 bits;
  };

  DEVICE Line line(Index block, Index pixel) const {
    const typename Base::Line place = Base::line(block, pixel);
    u32 outside = kBeyond;
    UNROLL for (int x = 0; x < kWidth; ++x) outside |=
        u32(!in_range(place.x + x * this->dilation_x, this->width)) << x;
    UNROLL for (int y = 0; y < kHeight; ++y) outside |=
        u32(!in_range(place.y + y * this->dilation_y, this->height)) << (kWidth + y);
    UNROLL for (int z = 0; kVolume && z < kDepth; ++z) outside |=
        u32(!in_range(place.z + z * this->dilation_z, this->depth)) << (kWidth + kHeight + z);
    return {place.offset, outside};
  }
  DEVICE KOffset locate(Index k) const {
    const u32 tap = plain_div(k, this->channels);
    const u32 x = tap % kWidth;
    const u32 y = tap / kWidth % kHeight;
    const u32 z = kVolume ? tap / (kWidth * kHeight) % kDepth : 0;
    return {Index(z) * this->dilation_z * this->z_stride + Index(y) * this->dilation_y * this->y_stride +
                Index(x) * this->dilation_x * this->x_stride + plain_mod(k, this->channels),
            k < this->size_k ? 1U << x | 1U << (kWidth + y) | 1U << (kWidth + kHeight + z) : kBeyond};
  }
  DEVICE Guarded<T> at(const Line& pixel, const KOffset& tap) const {
    return {this->data + (pixel.offset + tap.offset), (pixel.outside & tap.bits) == 0};
  }
};

/// Two operands as one. The second's K starts at `second_k`.
template <class First, class Second>
struct SummedOperand {
  static constexpr bool kHasEvenLines = First::kHasEvenLines && Second::kHasEvenLines;

  First first;
  Second second;
  Index second_k;

  struct Line {
    typename First::Line first;
    typename Second::Line second;
  };
  using KOffset = Index;

  DEVICE Index batch_of(const BlockTile& /*tile*/) const { return 0; }
  DEVICE Line line(Index batch, Index index) const {
    return {first.line(batch, index), second.line(batch, index)};
  }
  DEVICE Line later_line(const Line& start, int count) const {
    return {first.later_line(start.first, count), second.later_line(start.second, count)};
  }
  DEVICE KOffset locate(Index k) const { return k; }
  DEVICE auto at(const Line& start, KOffset k) const {
    const auto early = first.at(start.first, first.locate(k));
    const auto late = second.at(start.second, second.locate(k - second_k));
    return decltype(early){k < second_k ? early.address : late.address,
                           k < second_k ? early.exists : late.exists};
  }
};

template <class First, class Second>
DEVICE SummedOperand<First, Second> summed_operand(const First& first, const Second& second, Index second_k) {
  return {first, second, second_k};
}
