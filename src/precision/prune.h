#pragma once

#include "ir/graph.h"

namespace castiron {

/// Gives the weights of GEMMs and convolutions the 2:4 pattern: of each four along K or the input channels,
/// the two smallest become zero. That changes the results, so it serves to find out what pruning would gain.
Graph pruned(const Graph& graph);

}  // namespace castiron
