// The passes, each in the file of its name. Each keeps the results up to rounding and the sign of zero, needs
// no other pass for that, changes no subgraph unless it says so, and takes time in proportion to the graph.
// It may give nothing where it finds nothing to do.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace castiron {

/// Makes an 8-bit GEMM of a MatMul or Conv of dequantized activations and dequantized constant weights.
std::optional<Graph> recognize_quantized(const Graph& graph);

/// Makes a Dequantize of large constants one encoded weight, and any other Quantize or Dequantize arithmetic.
std::optional<Graph> lower_quantization(const Graph& graph);

/// Where a GEMM or a Gather reads weights of four or eight bits with a scale for each block along K, makes
/// them a BlockMatrix, which the plan keeps packed.
std::optional<Graph> pack_weights(const Graph& graph);

/// Stops a Loop from carrying what does not change or is not used, and makes its counters formulas of its
/// index. A condition on those needs no result from the device.
std::optional<Graph> simplify_loops(const Graph& graph);

/// Gives chains of views one short form, turns regular Gathers into views, sinks Broadcasts below the work
/// that they would repeat, and applies algebraic identities.
std::optional<Graph> simplify(const Graph& graph);

/// Computes what depends on no input, except Broadcasts, views of large constants, and results much larger
/// than the constants they come from. A constant whose elements are all equal becomes a Broadcast of one.
std::optional<Graph> fold_constants(const Graph& graph);

/// Keeps one of each set of nodes with equal attributes and operands, and of equal small constants.
std::optional<Graph> merge_duplicates(const Graph& graph);

/// Where a GEMM's weights are a copy of an embedding table, or of its transpose, makes them a view of it.
std::optional<Graph> tie_weights(const Graph& graph);

/// Where a counted loop multiplies each step's row of a sequence by constant weights, multiplies the whole
/// sequence before the loop.
std::optional<Graph> hoist_projections(const Graph& graph);

/// Where a table is looked up by a function of the distance between two positions, looks up each distance
/// once.
std::optional<Graph> share_distances(const Graph& graph);

/// Moves zero padding of the spatial axes into the Conv that reads it.
std::optional<Graph> fold_pads(const Graph& graph);

/// Finds GELU, in its erf and tanh forms, and the sigmoid.
std::optional<Graph> recognize_activations(const Graph& graph);

/// Finds layer and RMS norms, and makes them Normalize composites with the scale and shift behind them.
std::optional<Graph> recognize_norms(const Graph& graph);

/// Finds softmax(q kᵀ) v with its scales and masks, and makes it an Attention composite.
std::optional<Graph> recognize_attention(const Graph& graph);

/// Merges chains of per-channel constant scales and shifts. Behind a Conv or MatMul with constant weights,
/// the scale goes into the weights and one Add remains.
std::optional<Graph> fold_affine(const Graph& graph);

/// Joins the GEMMs of one tensor with several constant matrices, and their biases, and slices the result.
std::optional<Graph> merge_matmuls(const Graph& graph);

/// Moves a Transpose of rows across a GEMM with a constant matrix, to the side that already has views.
std::optional<Graph> order_rows(const Graph& graph);

/// Where only a few rows of a GEMM's result are read further on, computes only those.
std::optional<Graph> narrow_rows(const Graph& graph);

}  // namespace castiron
