// Small networks that reach the edges of the kernels: ragged tiles, padding, strides and dynamic extents.
#pragma once

#include <optional>

#include "support/data.h"

namespace castiron::test {

/// gelu(x w + bias) + residual, over the dynamic extent "rows".
Graph dense_layer(int64_t size_m, int64_t size_k, int64_t size_n);

struct ConvShape {
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t kernel = 3;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
};

/// relu(conv(x) + bias), with uneven padding, over the dynamic extents "batch", "height" and "width".
Graph conv_layer(const ConvShape& shape);

/// Convolutions of 1x1, 3x3 and 1x1 with a residual, and one more behind them, over the dynamic extent
/// "batch".
Graph residual_block(int64_t largest_batch = 8);

/// A GEMM of `dtype` steps and int8 weights, over the dynamic extent "rows", whose sums are scaled, added
/// to an 8-bit residual and saturated. All scales are powers of two, so the result is exact.
Graph integer_dense_layer(int64_t size_m, int64_t size_k, int64_t size_n, DType dtype);

/// The int32 sums of a convolution as in conv_layer(), of `dtype` steps and int8 weights.
Graph integer_conv_layer(const ConvShape& shape, DType dtype);

/// A GEMM of two inputs, over the dynamic extent "batch". b is given as [N, K] if `transposed`.
Graph batched_gemm(int64_t size_m, int64_t size_k, int64_t size_n, bool transposed);

/// relu(conv(x) + bias) over one or three spatial axes, with uneven padding and dynamic extents.
Graph conv_layer_of_rank(int spatial, const ConvShape& shape);

enum class Mask : uint8_t {
  kNone,
  kPadding,
  kCausal,
  /// A sliding window with a finite fill.
  kWindow,
  /// Causal, with padding that is fed, so that some queries see no key.
  kCausalAndPadding,
  /// A term for each row and each column of keys that form an image 16 wide. It needs a `length`.
  kPositions,
};

/// Attention on packed heads over the dynamic extents "batch" and, unless `length` is given, "length".
Graph attention_layer(int64_t head_size, Mask mask, std::optional<int64_t> length = std::nullopt);

struct HeadsShape {
  int64_t heads = 4, key_heads = 2, key_size = 64, value_size = 64;
  std::optional<double> soft_cap;
};

/// Causal attention of "queries" that follow "past" keys, with grouped heads, as exporters spell it.
Graph grouped_attention(const HeadsShape& shape);

/// A convolution and a group norm as PyTorch exports it, on data whose mean is far from 0.
Graph group_norm_layer(int64_t channels, int64_t groups);

enum class Cell : uint8_t { kRnn, kGru, kLstm };

/// A bidirectional layer over the dynamic extents "steps" and "batch", with its last states.
Graph recurrent_layer(Cell cell, int64_t units);

/// A layer norm, a softmax, a pooling, a sum over rows and a transpose, each an output.
Graph reductions(const Dim& width);

}  // namespace castiron::test
