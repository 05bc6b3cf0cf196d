// Reading a tensor between its elements. Coordinates are floats in which element i lies at i.
#pragma once

#include "ir/math.h"

namespace castiron {

/// One of the elements that make up a sample. The int64 position may lie outside the axis.
struct Tap {
  Val position;
  Val weight;  ///< Empty for 1.
};

using Taps = std::vector<Tap>;

/// The weights of an element at `distance`. `sharpness` is the coefficient of Keys's cubic.
Val linear_weight(Val distance);
Val cubic_weight(Val distance, double sharpness);

Taps linear_taps(Val coordinates);
Taps cubic_taps(Val coordinates, double sharpness);

/// Moves taps that lie outside the axis onto its edge. They then weigh nothing, unless `keep_weight`.
Taps clamped(Taps taps, const Dim& extent, bool keep_weight);

/// Samples `x` at the `leading` indices on its first axes, and with `taps` on each of the others. All are
/// broadcast together. `combine` joins the weighted elements.
Val sample(Val x, std::vector<Val> leading, std::span<const Taps> taps, Fn combine = Fn::kAdd);

}  // namespace castiron
