#pragma once

#include "ir/graph.h"

namespace castiron {

/// Whether it can be proved that the rows of a batch do not affect each other, so that a server may run
/// several clients' requests as one. A row is one position on the first axis.
///
/// True means: when all inputs have the same number of rows, every output has that number too, and its row i
/// is what the graph gives for row i of the inputs alone. That row depends on no other row, nor on its
/// position, nor on the size of the batch. False means only that no proof was found. The time is linear in
/// the size of the graph.
bool has_independent_rows(const Graph& graph);

}  // namespace castiron
