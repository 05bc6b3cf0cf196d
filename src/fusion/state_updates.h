#pragma once

#include <vector>

#include "fusion/schedule.h"

namespace castiron {

/// How a graph's output is made from its state's input.
struct StateUpdate {
  StateLayout::Update kind = StateLayout::Update::kReplaced;
  /// The values that lie in the state's own buffer, from the input on. For one that is replaced, that alone.
  std::vector<ValueId> chain;
  std::optional<int> appended_axis;
  /// That in which GEMMs read it, if nothing else does, so that no run converts all of it.
  DType storage = DType::kF32;
};

/// A state is updated in place by Concats onto its end along one axis, and by Scatters, if nothing reads a
/// value after it has been overwritten. The sizes must be known before any kernel runs, and all nodes must
/// run on the plan's own device.
std::vector<StateUpdate> find_state_updates(const Graph& graph, const SiteOf& site_of);

}  // namespace castiron
