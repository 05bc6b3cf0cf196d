#pragma once

#include "ir/graph.h"

namespace castiron {

/// Runs the passes that suit every device, on subgraphs too. It takes the graph so that weights can be freed
/// as soon as a pass has replaced them.
Graph optimize(Graph graph);

}  // namespace castiron
