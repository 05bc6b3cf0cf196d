// Linear quantization. Scales and zero points broadcast against the data, and a zero point may be empty.
#pragma once

#include "ir/math.h"

namespace castiron {

/// x - zero_point, as int32.
Val without_zero_point(Val x, Val zero_point);

/// (x - zero_point) * scale, as float32.
Val dequantize(Val x, Val scale, Val zero_point);

/// round(steps) + zero_point, saturated to `range`, as `dtype`. Halves go to the even neighbour.
Val quantize_steps(Val steps, Val zero_point, std::pair<double, double> range, DType dtype);

}  // namespace castiron
