// Pooling over regions of interest. Images are [batch, channels, height, width].
#pragma once

#include "ir/math.h"

namespace castiron {

struct RegionPooling {
  int64_t height = 1, width = 1;
  /// Samples along each side of a bin; 0 takes about one for each pixel.
  int64_t samples = 0;
  double least_side = 0;
  Fn combine = Fn::kAdd;  ///< kAdd averages, and kMax takes the largest weighted pixel.
};

/// [regions, channels, height, width] of bilinear samples. `boxes` is [regions, 4], as x1, y1, x2, y2 in
/// pixels, and `images` says which image each is in.
Val roi_align(Val x, Val boxes, Val images, const RegionPooling& pooling);

/// Like roi_align(), but the maximum of the whole pixels in each bin, or 0 if it has none.
Val roi_max_pool(Val x, Val boxes, Val images, int64_t height, int64_t width);

}  // namespace castiron
