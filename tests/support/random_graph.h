// Seeded random graphs, for comparing any way of running a graph with the reference evaluator.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace castiron::test {

struct RandomGraph {
  Graph graph;
  /// Valid inputs for several runs, with other values of the symbols in each.
  std::vector<std::vector<Tensor>> feeds;
};

/// For is_close() on the outputs, where float32 is computed as float32.
constexpr double kRandomGraphTolerance = 1e-3;

/// A graph of about `steps` operations on small tensors, some of them empty, from the views, Map, Pad,
/// Concat, Gather, Scatter, Reduce, Scan, TopK, MatMul, Conv, Iota, DimValue and the composites. Two seeds in
/// three give symbolic extents. Values stay finite, and no comparison, rounding or 16-bit float depends on
/// how earlier arithmetic was rounded.
RandomGraph random_graph(unsigned seed, int steps = 16);

}  // namespace castiron::test
