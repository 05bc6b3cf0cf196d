#pragma once

#include <optional>

#include "ir/math.h"

namespace castiron {

struct ResizeOptions {
  enum class Filter : uint8_t { kNearest, kLinear, kCubic };
  /// Where an output element lies in the input. The names and the order are those of ONNX.
  enum class Mapping : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kHalfPixelForNearest,
    kCropAndResize,
  };
  /// kByScale is kCeil on an axis that shrinks, and kFloor on others.
  enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil, kByScale };

  Filter filter = Filter::kNearest;
  Mapping mapping = Mapping::kHalfPixel;
  Rounding rounding = Rounding::kHalfDown;
  double sharpness = -0.75;
  /// Whether elements beyond the edge are left out, where they would otherwise repeat the edge.
  bool exclude_outside = false;
  /// Whether the filter widens when the axis shrinks.
  bool antialias = false;
  /// What kCropAndResize gives outside the input.
  double fill = 0;
};

/// A scale as a quotient of whole numbers.
struct Ratio {
  Dim output, input;
};

/// The values are rank-0 float32. With neither `scale` nor `ratio`, the scale is `size` over the extent.
struct ResizedAxis {
  int axis = 0;
  Dim size;
  Val scale;
  std::optional<Ratio> ratio;
  Val start, end;  ///< The part that kCropAndResize takes, as fractions of the axis.
};

Val resize(Val x, const std::vector<ResizedAxis>& axes, const ResizeOptions& options);

}  // namespace castiron
