#pragma once

#include "ir/quantized.h"

namespace castiron::onnx {

/// One value for the whole tensor, or a vector along `axis`. Anything else already broadcasts. Empty stays
/// empty.
Val by_axis(Val parameter, int64_t axis, int rank);

/// `x` as uint8, with the scale and the zero point that cover its range and 0.
Quantized quantize_dynamically(Val x);

/// The product of two quantized matrices, in the type of their scales. `b` may have a scale and a zero point
/// for each column.
Val matmul_to_floats(const Quantized& a, const Quantized& b);

}  // namespace castiron::onnx
