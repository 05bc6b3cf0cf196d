#pragma once

#include "ir/graph.h"

namespace castiron {

/// Makes each Gather of the rows of a BlockMatrix unpack just those rows, from the words that GEMMs read too.
Graph unpack_gathered_rows(const Graph& graph);

}  // namespace castiron
