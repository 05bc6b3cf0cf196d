#pragma once

#include <optional>

#include "ir/quantized.h"

namespace castiron {

/// A Conv's filters or a MatMul's [depth, columns] matrix as int8 or float8, with a symmetric range for each
/// filter or column. None if a weight is not finite.
std::optional<QuantizedWeights> quantize_weights(const Tensor& weights, bool is_conv,
                                                 DType dtype = DType::kI8);

}  // namespace castiron
