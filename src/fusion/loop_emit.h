// The second half of forming a loop program: its instructions.
#pragma once

#include <functional>

#include "fusion/loop_plan.h"

namespace castiron {

/// Gives a strided view of a value, in its own shape, as an operand of the region.
using ViewSource = std::function<View(ValueId)>;

/// The program that stores the goal's root at `target`, or without one, ends with its value. What it loads
/// gets a location; `region` gains its operands, messages and sources.
LoopProgram emit_loop(BufferAssignment& assignment, const LoopGoal& goal,
                      const std::optional<BufferSlice>& target, const ViewSource& view_of, Region& region);

/// What the user is told when an index of a Gather or Scatter, whose indices start at `first_index`, is bad.
std::string index_message(const Graph& graph, const Node& node, int axis, int first_index);

}  // namespace castiron
