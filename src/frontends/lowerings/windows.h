// Convolution and pooling of tensors laid out as [batch, channels, spatial...].
#pragma once

#include "ir/math.h"

namespace castiron {

/// How a window slides along one spatial axis.
struct Sliding {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before, after;

  int64_t span() const { return (size - 1) * dilation + 1; }
};

/// kSameUpper and kSameLower choose the padding that gives ceil(extent / stride) windows, with the odd
/// element after or before the data. kCeil adds a last window that overhangs the given padding.
enum class Padding : uint8_t { kGiven, kSameUpper, kSameLower, kCeil };

struct Windows {
  std::vector<Sliding> axes;
  Padding padding = Padding::kGiven;
};

/// Fails unless `x` has these spatial axes, and their sizes, strides and dilations are positive.
void check_windows(Val x, const std::vector<Sliding>& axes);

Val convolve(Val x, Val w, const Windows& windows, int64_t groups);

/// The spatial extents of weights, which must be fixed.
std::vector<int64_t> kernel_extents(Val w);

/// [batch, channels, positions..., taps...], where padding is `fill`.
Val unfold(Val x, const Windows& windows, Val fill);
/// The sum of overlapping windows, laid out as unfold() gives them, on an image of the extents `sizes`.
Val fold(Val patches, const std::vector<Sliding>& axes, const Shape& sizes);

Val max_pool(Val x, const Windows& windows);
/// The row-major position in `x` of the first maximum of each window.
Val max_pool_positions(Val x, const Windows& windows);
/// An overhang of kCeil never counts.
Val average_pool(Val x, const Windows& windows, bool count_padding);
Val lp_pool(Val x, const Windows& windows, int64_t p);

}  // namespace castiron
