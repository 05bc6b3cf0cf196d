#pragma once

#include "frontends/lowerings/windows.h"

namespace castiron {

/// The gradient of a convolution, for `w` of shape [channels, outputs / groups, kernel...]. The result has
/// the extents `sizes`, and starts `before` elements into the full one; `after` is not used.
Val convolve_transposed(Val x, Val w, const std::vector<Sliding>& axes, const Shape& sizes, int64_t groups);

/// The `sizes` of a transposed convolution whose padding is given, with `extra` elements at the end of each
/// axis.
Shape transposed_extents(Val x, const std::vector<Sliding>& axes, const std::vector<int64_t>& extra);

}  // namespace castiron
