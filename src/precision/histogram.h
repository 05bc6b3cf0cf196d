#pragma once

#include <span>

#include "castiron/compiler.h"

namespace castiron {

/// The magnitudes of a tensor's elements, in bins that widen with the magnitude as floats do. The bins never
/// move, so the order of the data does not matter and one pass is enough.
class Histogram {
 public:
  /// Counts each of the finite `values` as `weight` elements. They are a sample of some whose largest
  /// magnitude is `largest`.
  void add(std::span<const float> values, double weight, float largest);

  /// The magnitude at which to clip, if `steps` steps lie between it and zero. It is 0 if all elements are.
  double choose_range(const Calibration& calibration, int steps) const;

 private:
  double by_percentile(double percentile) const;
  double by_squared_error(int steps) const;
  double by_entropy(int steps) const;

  /// Pages that are never touched take no memory.
  Tensor counts_;
  float largest_ = 0;
};

}  // namespace castiron
