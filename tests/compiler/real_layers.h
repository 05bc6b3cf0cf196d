// Seeded layers and small networks with the sizes of real ones: odd heads, lengths and channels, operands
// that are strided, transposed or broadcast, and extents that are fixed or dynamic.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/data.h"

namespace castiron::test {

struct RealLayer {
  Graph graph;
  /// The values of the dynamic extents in each run to make, as random_feed() takes them.
  std::vector<std::map<std::string, int64_t>> runs;
};

/// A GEMM with constant weights and an epilogue.
RealLayer real_dense(unsigned seed);
/// A batched GEMM of two activations.
RealLayer real_batched_gemm(unsigned seed);
/// Attention as exporters write it, from GEMMs, a mask and a softmax.
RealLayer real_attention(unsigned seed);
/// A convolution over one to three axes, perhaps grouped.
RealLayer real_convolution(unsigned seed);
/// A norm, a softmax or a pooling.
RealLayer real_reduction(unsigned seed);
/// A GEMM or a convolution of bytes, whose result is exact.
RealLayer real_int8_layer(unsigned seed);

/// A transformer block or a bottleneck of convolutions, whose input "x" has `length` tokens or columns.
Graph real_network(unsigned seed, const Symbol& length);

}  // namespace castiron::test
