// Depthwise convolution of channels-last images. A thread computes kTileHeight by kTileWidth pixels of
// kVector channels, so that each input row is loaded and converted once for all the taps and pixels that use
// it.
#pragma once

#include "operands.cuh"
#include "overflow.cuh"

/// Adds one input line's products with one line of the filter to a row of the tile. `weights` is
/// [tap][`pitch`].
template <class C, class T, int V, int kColumns, class W>
DEVICE void add_line(typename C::Accumulator (&sums)[C::kTileWidth][V], const Pack<T, V> (&line)[kColumns],
                     const W* weights, int filter_row, Index pitch) {
  UNROLL for (int tap = 0; tap < C::kWidth; ++tap) {
    const Pack<W, V> w = load_pack<V>(weights + (filter_row * C::kWidth + tap) * pitch);
    UNROLL for (int i = 0; i < C::kTileWidth; ++i) {
      UNROLL for (int lane = 0; lane < V; ++lane) sums[i][lane] +=
          line[i * C::kStrideX + tap * C::kDilationX][lane] * w[lane];
    }
  }
}

/// The same in INT8, where dp4a multiplies four neighbouring pixels of a channel at once. A window may start
/// at any byte of those, so `weights` has words, as [filter row][first byte][word][`pitch`].
template <class C, class T, int kColumns>
DEVICE void add_bytes(i32 (&sums)[C::kTileWidth][4], const Pack<T, 4> (&line)[kColumns], const u32* weights,
                      int filter_row, Index pitch) {
  constexpr int kSpan = (C::kWidth - 1) * C::kDilationX + 1;
  constexpr int kWords = (kSpan + 6) / 4;
  u32 pixels[(kColumns + 3) / 4][4];
  UNROLL for (int first = 0; first < kColumns; first += 4) {
    const auto word = [&](int i) { return first + i < kColumns ? line[first + i].words[0] : 0; };
    UNROLL for (int lane = 0; lane < 4; ++lane) {
      const u32 pairs = lane < 2 ? 0x5140 : 0x7362;
      pixels[first / 4][lane] =
          __byte_perm(__byte_perm(word(0), word(1), pairs), __byte_perm(word(2), word(3), pairs),
                      lane % 2 == 0 ? 0x5410 : 0x7632);
    }
  }
  UNROLL for (int i = 0; i < C::kTileWidth; ++i) {
    const int start = i * C::kStrideX;
    UNROLL for (int word = 0; 4 * word < start % 4 + kSpan; ++word) {
      const Pack<u32, 4> w = load_pack<4>(weights + ((filter_row * 4 + start % 4) * kWords + word) * pitch);
      UNROLL for (int lane = 0; lane < 4; ++lane) {
        const u32 x = pixels[start / 4 + word][lane];
        if constexpr (kSame<T, u8>) {
          asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sums[i][lane]) : "r"(x), "r"(w.items[lane]));
        } else {
          asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sums[i][lane]) : "r"(x), "r"(w.items[lane]));
        }
      }
    }
  }
}

/// Config has the kernel's extents, strides and dilations as constants.
template <class C, class T, class W, class E>
DEVICE void depthwise(const Im2col<T>& x, Index images, const W* weights, Index weights_pitch,
                      const E& epilogue) {
  constexpr int V = E::kVector;
  constexpr int kRows = (C::kTileHeight - 1) * C::kStrideY + (C::kHeight - 1) * C::kDilationY + 1;
  constexpr int kColumns = (C::kTileWidth - 1) * C::kStrideX + (C::kWidth - 1) * C::kDilationX + 1;
  pdl_launch_dependents();
  Index rest = Index(block_number()) * blockDim.x + threadIdx.x;
  const auto take = [&](Index extent, int step) {
    const Index count = plain_div(extent + step - 1, Index(step));
    const Index position = plain_mod(rest, count) * step;
    rest = plain_div(rest, count);
    return position;
  };
  const Index channel = take(x.channels, V);
  const Index first_x = take(x.output_width, C::kTileWidth);
  const Index first_y = take(x.output_height, C::kTileHeight);
  const Index image = rest;
  const typename E::Columns by_channel = epilogue.fetch_columns(0, channel);
  pdl_wait();
  if (image >= images) return;

  const Index top = first_y * C::kStrideY - x.pad_y;
  const Index left = first_x * C::kStrideX - x.pad_x;
  const T* const corner = x.data + (image * x.image_stride + top * x.y_stride + left * x.x_stride + channel);
  const auto load = [&](int row, int column) {
    Pack<T, V> pack = {};
    if (in_range(top + row, x.height) && in_range(left + column, x.width))
      pack = load_pack<V>(corner + (row * x.y_stride + column * x.x_stride));
    return pack;
  };
  typename C::Accumulator accumulators[C::kTileHeight][C::kTileWidth][V] = {};
  UNROLL for (int row = 0; row < kRows; ++row) {
    Pack<T, V> line[kColumns];
    UNROLL for (int column = 0; column < kColumns; ++column) line[column] = load(row, column);
    UNROLL for (int y = 0; y < C::kTileHeight; ++y) {
      const int offset = row - y * C::kStrideY;
      if (offset < 0 || offset % C::kDilationY != 0 || offset / C::kDilationY >= C::kHeight) continue;
      if constexpr (kSame<W, u32>) {
        add_bytes<C>(accumulators[y], line, weights + channel, offset / C::kDilationY, weights_pitch);
      } else {
        add_line<C>(accumulators[y], line, weights + channel, offset / C::kDilationY, weights_pitch);
      }
    }
  }
  const auto exists = [&](int y, int i) {
    return first_y + y < x.output_height && first_x + i < x.output_width;
  };
  const auto pixel = [&](int y, int i) {
    return (image * x.output_height + first_y + y) * x.output_width + first_x + i;
  };
  LargestHalf largest;
  UNROLL for (int y = 0; y < C::kTileHeight; ++y) {
    UNROLL for (int i = 0; i < C::kTileWidth; ++i) {
      if (!exists(y, i)) continue;
      epilogue.finish(0, pixel(y, i), channel, accumulators[y][i], by_channel,
                      epilogue.fetch_elements(0, pixel(y, i), channel), &largest);
    }
  }
  if constexpr (E::kDefersCheck) {
    if (largest.is_finite()) return;
    // The infinity may have come in. This rarely runs, so it loads all again, in loops that stay rolled.
    bool is_finite = epilogue.fetch_columns(0, channel).is_finite();
#pragma unroll 1
    for (int place = 0; place < kRows * kColumns; ++place) {
      const int row = place / kColumns, column = place % kColumns;
      is_finite &= all_finite(load(row, column));
      if (row < C::kTileHeight && column < C::kTileWidth && exists(row, column))
        is_finite &= epilogue.fetch_elements(0, pixel(row, column), channel).is_finite();
    }
    if (is_finite) epilogue.report_overflow();
  }
}
