#pragma once

#include <functional>

#include "targets/target.h"

namespace castiron {

/// Rewrites a graph, subgraphs too, into what fusion takes: composites and convolutions that their target
/// does not claim become other primitives, and matrix products are float32 or else loops.
Graph legalize(Graph graph, const std::function<const Target&(const Node&)>& target_of);

}  // namespace castiron
