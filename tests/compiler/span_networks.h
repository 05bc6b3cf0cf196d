// Small networks for the kernels that span regions.
#pragma once

#include "compiler/networks.h"

namespace castiron::test {

enum class Norm : uint8_t {
  /// Layer norms whose results are the residuals, as in BERT.
  kAfter,
  /// RMS norms beside the residuals, before gated layers, as in Llama.
  kBefore,
};

/// A dense layer and two residual blocks with norms, over the dynamic extents "batch" and "length". The first
/// layer's bias, and so the mean of its rows, is `offset` plus `spread` times random numbers.
Graph normalized_layers(Norm norm, double offset = 0, double spread = 1);

/// Two dense layers with an RMS norm between them, whose rows are summed in the widest parts.
Graph wide_normalized_layers();

/// silu(x a) * (x b), over the dynamic extent "rows".
Graph gated_layer(int64_t width);

/// Attention with rotary position embeddings, over the dynamic extents "batch" and "length".
Graph rotary_attention();

/// A squeeze-and-excite block with a residual, over the dynamic extents "batch", "height" and "width".
Graph squeeze_excite(int64_t channels, int64_t hidden);

/// A residual block whose shortcut is a pointwise convolution, and one more behind it, over the dynamic
/// extent "batch". `last` is the block's own last convolution, whose stride the shortcut has.
Graph projected_block(const ConvShape& last);

/// A convolution and a pointwise one behind it, over the dynamic extent "batch". If the first is pointwise
/// too, it has a residual and a second reader.
Graph convolutions_in_a_row(const ConvShape& first, int64_t filters, int64_t batch);

/// A 3 x 3 convolution with `offset` added, a group norm and a pointwise convolution, over the dynamic
/// extents "batch", "height" and "width".
Graph normalized_convolution(int64_t filters, int64_t groups, double offset = 1);

}  // namespace castiron::test
