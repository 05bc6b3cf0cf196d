// The innermost loop of a convolution that has one filter for each channel.
#pragma once

#include "runtime/cpu/gemm/micro_kernels.h"

namespace castiron::cpu {

/// How many neighbouring outputs it computes at once. The usual widths of images are multiples of this.
constexpr int64_t kSlideLength = 7;

/// Each line of the window is `taps` taps, which slide by `stride` over the pixels that they share.
struct Slider {
  int64_t taps;
  int64_t stride;
  /// `pixels` has span() pointers for each of `lines`, to channels that start where `weights` and `finish`
  /// do. The extent is that of the outputs to keep, by the channels.
  void (*run)(const float* const* pixels, int64_t lines, const Panels& weights, const Finish& finish,
              Extent extent);

  int64_t span() const { return (kSlideLength - 1) * stride + taps; }
};

/// The slider for this window if there is one, or else the one of a single tap, for which each tap is a line.
Slider find_slider(int64_t taps, int64_t stride);

}  // namespace castiron::cpu
