// Small networks for the kernels whose operands are narrow or sparse. Those of 8 bits have exact results.
#pragma once

#include "compiler/networks.h"

namespace castiron::test {

/// Two GEMMs of `dtype` steps over the dynamic extent "rows". The first adds a residual, and the results of
/// both are stored in 8 bits. In float8 all numbers are small integers.
Graph byte_layers(DType dtype, int64_t size_k, int64_t size_n, int64_t second_n, int64_t rows = 300);

/// The sums of a convolution as in conv_layer(), of small integers in float8.
Graph float8_conv_layer(const ConvShape& shape);

/// relu(x w + bias + residual), whose inputs and output are FP16, over the dynamic extent "rows".
Graph half_residual_layer(int64_t size_m, int64_t size_k, int64_t size_n);

/// Attention whose operands are dequantized from float8, over the dynamic extent "length". No value is
/// negative.
Graph float8_attention(int64_t head_size, bool is_causal);

/// With 2:4 sparse weights.
Graph sparse(const Graph& graph);

}  // namespace castiron::test
