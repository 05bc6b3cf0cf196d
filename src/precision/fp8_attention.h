// Attention in FP8 also rounds its probabilities, so it takes an explicit --precision fp8.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace castiron {

/// Removes an imported model's Quantize and Dequantize of a softmax, which would keep its attention from
/// being recognised.
Graph without_rounded_probabilities(const Graph& graph);

/// Gives float8 operands to each attention that `is_wanted`, if all three are dequantized from those.
Graph with_fp8_attention(const Graph& graph, const std::function<bool(const Node&)>& is_wanted);

}  // namespace castiron
