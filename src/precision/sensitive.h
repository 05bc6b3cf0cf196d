// The nodes that keep FP32 in a plan of lower precision.
//
// FP16, BF16, TF32 and INT8 keep a value's relative error small, which is what activations need. Some values
// need a small absolute error instead: token 4,001 is not token 4,000, and an angle or a pixel coordinate
// that is off by 0.1% of its size may be off by a whole turn or pixel.
#pragma once

#include "ir/graph.h"

namespace castiron {

/// Sets Node::keeps_fp32, in subgraphs too, on:
/// - the nodes with Node::needs_fp32;
/// - what leads from a GEMM, that included, to Sin, Cos, Tan, a remainder, or a rounding or cast to an
///   integer, which is how indices and sampling coordinates are made;
/// - what leads from integers such as positions to a GEMM, that included;
/// - the FP32 nodes of a model that has GEMMs in 16 bits, since its author chose each type;
/// - with `has_fp16`, a GEMM with a weight beyond FP16's range.
/// Convolutions and attention count as GEMMs. Quantization rounds too, but means to, and is no reason.
Graph mark_sensitive_nodes(Graph graph, bool has_fp16 = false);

}  // namespace castiron
