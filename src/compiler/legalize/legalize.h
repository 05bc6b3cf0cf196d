#pragma once

#include <functional>

#include "fusion/schedule.h"
#include "targets/target.h"

namespace castiron {

/// Rewrites a graph, subgraphs too, into what fusion takes: composites and convolutions that their target
/// does not claim become other primitives, and GEMMs are float32 or else loops. `targets` has one for each
/// Site::device.
Graph legalize(Graph graph, std::span<const Target* const> targets, const SiteOf& site_of);

}  // namespace castiron
