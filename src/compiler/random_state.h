#pragma once

#include <optional>

#include "ir/graph.h"

namespace castiron {

/// For a graph that draws random numbers: the same with op::RandomState as an additional last input, and the
/// state for the next run as an additional last output. The plan itself advances the state, so that a
/// replayed CUDA graph draws new numbers too.
std::optional<Graph> thread_random_state(const Graph& graph);

}  // namespace castiron
