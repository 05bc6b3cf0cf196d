// Depthwise convolution of channels-last images. A thread computes kTileHeight by kTileWidth pixels of
// kVector channels, so that each input row is loaded and converted once for all the taps and pixels that use
// it.
#pragma once

#include "operands.cuh"

/// `weights` is [tap][`weights_pitch`]. Config has the kernel's extents, strides and dilations as constants.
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
  typename C::Accumulator accumulators[C::kTileHeight][C::kTileWidth][V] = {};
  UNROLL for (int row = 0; row < kRows; ++row) {
    Pack<T, V> line[kColumns] = {};
    UNROLL for (int column = 0; column < kColumns; ++column) {
      if (in_range(top + row, x.height) && in_range(left + column, x.width))
        line[column] = load_pack<V>(corner + (row * x.y_stride + column * x.x_stride));
    }
    UNROLL for (int y = 0; y < C::kTileHeight; ++y) {
      const int offset = row - y * C::kStrideY;
      if (offset < 0 || offset % C::kDilationY != 0 || offset / C::kDilationY >= C::kHeight) continue;
      UNROLL for (int tap = 0; tap < C::kWidth; ++tap) {
        const Pack<W, V> w =
            load_pack<V>(weights + (offset / C::kDilationY * C::kWidth + tap) * weights_pitch + channel);
        UNROLL for (int i = 0; i < C::kTileWidth; ++i) {
          UNROLL for (int lane = 0; lane < V; ++lane) accumulators[y][i][lane] +=
              line[i * C::kStrideX + tap * C::kDilationX][lane] * w[lane];
        }
      }
    }
  }
  UNROLL for (int y = 0; y < C::kTileHeight; ++y) {
    UNROLL for (int i = 0; i < C::kTileWidth; ++i) {
      if (first_y + y >= x.output_height || first_x + i >= x.output_width) continue;
      const Index pixel = (image * x.output_height + first_y + y) * x.output_width + first_x + i;
      epilogue.finish(0, pixel, channel, accumulators[y][i], by_channel,
                      epilogue.fetch_elements(0, pixel, channel));
    }
  }
}
