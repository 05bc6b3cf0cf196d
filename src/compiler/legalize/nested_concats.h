#pragma once

#include "ir/graph.h"

namespace castiron {

/// Where a Concat starts with all the parts of an earlier one, as in a dense block, makes that earlier Concat
/// its first part. Fusion writes parts in place, so the two then share one buffer.
Graph nest_concats(Graph graph);

}  // namespace castiron
