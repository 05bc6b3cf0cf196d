#pragma once

#include <functional>

#include "compiler/slow_paths.h"
#include "fusion/schedule.h"
#include "targets/target.h"

namespace castiron {

/// Rewrites a graph, subgraphs too, into what fusion takes: composites and convolutions that their target
/// does not claim become other primitives, and GEMMs are float32 or else loops. `targets` has one for each
/// Site::device. `slow_paths` learns of the layers that are so replaced.
Graph legalize(Graph graph, std::span<const Target* const> targets, const SiteOf& site_of,
               SlowPaths& slow_paths);

}  // namespace castiron
