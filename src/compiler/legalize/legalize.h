#pragma once

#include <functional>

#include "targets/target.h"

namespace castiron {

/// Where a node runs, and the precision of its floats there.
struct Site {
  const Target& target;
  Precision precision;
};

/// Rewrites a graph, subgraphs too, into what fusion takes: composites and convolutions that their target
/// does not claim become other primitives, and GEMMs are float32 or else loops.
Graph legalize(Graph graph, const std::function<Site(const Node&)>& site_of);

}  // namespace castiron
