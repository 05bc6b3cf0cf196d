// Linear quantization, as the composites op::Quantize and op::Dequantize.
#pragma once

#include <functional>

#include "ir/math.h"

namespace castiron {

/// A scale and a zero point, which may be empty. They broadcast against the data, after each of their
/// elements has been repeated `block` times along `axis`.
struct QuantizationParameters {
  Val scale, zero_point;
  int axis = 0;
  int64_t block = 1;
};

/// x - zero_point, as int32.
Val without_zero_point(Val x, Val zero_point);

/// (x - zero_point) * scale, computed in float32, as `dtype`.
Val dequantize(Val x, const QuantizationParameters& parameters, DType dtype = DType::kF32);

/// Takes x / scale and the zero point to the steps.
using Rounding = std::function<Val(Val scaled, Val zero_point)>;

/// round(scaled) + zero_point, saturated to `range`, as `dtype`. Halves go to the even neighbour.
Rounding to_integers(std::pair<double, double> range, DType dtype);

/// The division is done in the type of `x`.
Val quantize(Val x, const QuantizationParameters& parameters, const Rounding& rounding);

}  // namespace castiron
