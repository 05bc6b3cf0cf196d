// Other ways to compute a convolution.
#pragma once

#include "ir/builder.h"

namespace castiron {

/// As windows times weights and a sum, which suits depthwise convolutions and any type.
Val conv_by_loop(Val x, Val w, const op::Conv& attributes);

/// As a GEMM of the unfolded windows.
Val conv_by_gemm(Val x, Val w, const op::Conv& attributes);

/// Tensor cores read channels in runs of `run`, and an image has three. This gives an equal 2-D
/// convolution whose channels also hold a stride's worth of pixels, and then the taps of a row; or nothing if
/// there is no need. `w` is constant.
Val widen_few_channels(Val x, Val w, const op::Conv& attributes, int64_t run);

/// A convolution of volumes as one of planes, whose channels are those of all the planes that a filter spans.
Val conv_by_planes(Val x, Val w, const op::Conv& attributes);

}  // namespace castiron
