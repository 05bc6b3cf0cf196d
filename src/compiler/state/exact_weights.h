#pragma once

#include "ir/graph.h"

namespace castiron {

/// Stores in bfloat16 each large float32 matrix whose values all fit that exactly, as those of a model that
/// was trained in it do. No result changes, and a step that waits for its weights reads half the bytes.
Graph narrow_exact_weights(const Graph& graph);

}  // namespace castiron
