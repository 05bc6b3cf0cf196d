// What a state's shape is at the start, and what its axes mean.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// See fb::State.
struct StateShape {
  Shape start;
  std::optional<int> length_axis;
  int row_axis = -1;
};

/// For each state of a graph that with_states() has made.
std::vector<StateShape> find_state_shapes(const Graph& graph);

/// Where a Pad lengthens a state at one end, makes that a Concat, which fusion does in place.
Graph pads_as_appends(const Graph& graph);

}  // namespace castiron
