// The kinds of offers. Each looks at the region at `place` and at its neighbours.
#pragma once

#include "fusion/spans/dataflow.h"
#include "fusion/spans/offers.h"

namespace castiron {

/// A GEMM takes over the loops that read its result at two columns, as gated activations and RoPE do.
std::optional<Offer> pair_columns(Dataflow& flow, int place);

/// A layer or RMS norm dissolves into the GEMM before it, which sums its rows, and the GEMMs behind it.
std::optional<Offer> fold_norm(Dataflow& flow, int place);

/// A mean over pixels, two small GEMMs and the loop that applies their result become one region.
std::optional<Offer> join_squeeze_excite(Dataflow& flow, int place);

/// Two convolutions whose results are added, as a residual block's last one and its projection are, share
/// their accumulators.
std::optional<Offer> sum_convolutions(Dataflow& flow, int place);

/// A GEMM or a pointwise convolution takes its input from the registers of the one before it.
std::optional<Offer> chain_gemms(Dataflow& flow, int place);

/// A convolution takes the statistics of a group or instance norm from its result, as it stores that.
std::optional<Offer> take_moments(Dataflow& flow, int place);

/// Attention rounds its result to the 8 bits that the next GEMM reads.
std::optional<Offer> quantize_attention(Dataflow& flow, int place);

}  // namespace castiron
