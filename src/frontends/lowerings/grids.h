// Warping images by grids of coordinates, which run from -1 to 1 across each axis, the last axis first.
#pragma once

#include "ir/math.h"

namespace castiron {

/// The enumerators have PyTorch's order.
struct GridSampling {
  enum class Filter : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Filter filter = Filter::kLinear;
  Padding padding = Padding::kZeros;
  /// Whether -1 and 1 are the centres of the outermost elements, and not their edges.
  bool align_corners = false;
};

/// `x` is [batch, channels, spatial...], and `grid` is [batch, positions..., coordinates].
Val grid_sample(Val x, Val grid, const GridSampling& sampling);

/// The grid for an image of shape `size` that the matrices [batch, coordinates, coordinates + 1] give.
Val affine_grid(Val matrices, const Shape& size, bool align_corners);

}  // namespace castiron
