// Linear quantization: a float is `scale * (steps - zero)`, where the steps are int8 or uint8, or float8 with
// no zero point.
#pragma once

#include <vector>

#include "ir/math.h"

namespace castiron {

/// One scale and zero point for a whole tensor, both of rank 0. `zero` is empty if it is 0.
struct Quantized {
  Val steps, scale, zero;
};

/// Constant weights: a Conv's filters, or a MatMul's [depth, columns] matrix. `scales` and `zeros` have one
/// element for each filter or column; `zeros` may be empty.
struct QuantizedWeights {
  Tensor steps;
  std::vector<double> scales;
  std::vector<int64_t> zeros;
  std::string name;
};

/// A float32 `x` as `dtype`.
Quantized quantize(Val x, double scale, int64_t zero, DType dtype);
Val dequantize(const Quantized& x);

/// A convolution pads with the step 0, so this moves a zero point at the middle or the end of the range
/// there, by changing the type of the steps.
Quantized with_plain_zero(Quantized x);

/// The MatMul or Conv of the operands' steps, less their zero points, computed by an 8-bit GEMM. `dtype`
/// is int32, or float32 if constants should be free to merge with those that follow. Scales are ignored.
Val integer_gemm(const Op& gemm, const Quantized& x, const QuantizedWeights& weights, DType dtype);

/// The float32 MatMul or Conv of the dequantized operands, computed by an 8-bit GEMM.
Val quantized_gemm(const Op& gemm, const Quantized& x, const QuantizedWeights& weights);

}  // namespace castiron
