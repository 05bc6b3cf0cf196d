// The passes, each in the file of its name. Each keeps the results up to rounding and the sign of zero, needs
// no other pass for that, leaves subgraphs alone, and takes time in proportion to the graph.
#pragma once

#include "ir/graph.h"

namespace castiron {

/// Gives chains of views one short form, turns regular Gathers into views, sinks Broadcasts below the work
/// that they would repeat, and applies algebraic identities.
Graph simplify(Graph graph);

/// Computes what depends on no input, except Broadcasts, views of large constants, and results much larger
/// than the constants they come from. A constant whose elements are all equal becomes a Broadcast of one.
Graph fold_constants(Graph graph);

/// Keeps one of each set of nodes with equal attributes and operands, and of equal small constants.
Graph merge_duplicates(Graph graph);

/// Moves zero padding of the spatial axes into the Conv that reads it.
Graph fold_pads(Graph graph);

/// Finds GELU, in its erf and tanh forms, and the sigmoid.
Graph recognize_activations(Graph graph);

/// Finds layer and RMS norms, and makes them Normalize composites with the scale and shift behind them.
Graph recognize_norms(Graph graph);

/// Finds softmax(q kᵀ) v with its scales and masks, and makes it an Attention composite.
Graph recognize_attention(Graph graph);

/// Merges chains of per-channel constant scales and shifts. Behind a Conv or MatMul with constant weights,
/// the scale goes into the weights and one Add remains.
Graph fold_affine(Graph graph);

/// Joins the products of one tensor with several constant matrices, and their biases, and slices the result.
Graph merge_matmuls(Graph graph);

/// Moves a Transpose of rows across a product with a constant matrix, to the side that already has views.
Graph order_rows(Graph graph);

}  // namespace castiron
