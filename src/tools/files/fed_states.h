// The tools keep the values that a plan's states start from among the inputs, under the states' names.
#pragma once

#include "tools/files/sample_inputs.h"

namespace castiron {

/// `inputs`, and then the engine's states.
std::vector<TensorInfo> with_state_ports(std::vector<TensorInfo> inputs, const Engine& engine);

/// The same, with only the states that a timed run needs a value for. Those are none unless one has a length,
/// and never one with a saved value.
std::vector<TensorInfo> with_timed_states(std::vector<TensorInfo> inputs, const Engine& engine);

/// Writes the states among `tensors`, and gives the rest.
NamedTensors write_states(Context& context, const Engine& engine, NamedTensors tensors);

/// One run of a new context.
NamedTensors run_once(const Engine& engine, const NamedTensors& tensors);

}  // namespace castiron
