#include "tools/files/fed_states.h"

#include <algorithm>

namespace castiron {

std::vector<TensorInfo> with_state_ports(std::vector<TensorInfo> inputs, const Engine& engine) {
  inputs.insert(inputs.end(), engine.states().begin(), engine.states().end());
  return inputs;
}

std::vector<TensorInfo> with_timed_states(std::vector<TensorInfo> inputs, const Engine& engine) {
  const auto has_length = [](const StateInfo& state) { return state.length_axis.has_value(); };
  if (std::ranges::any_of(engine.states(), has_length))
    std::ranges::remove_copy_if(engine.states(), std::back_inserter(inputs), &StateInfo::has_default);
  return inputs;
}

NamedTensors write_states(Context& context, const Engine& engine, NamedTensors tensors) {
  for (const StateInfo& state : engine.states()) {
    if (const auto found = tensors.extract(state.name)) {
      const Tensor& value = found.mapped();
      context.write_state(state.name, {value.dtype(), value.shape(), value.data()});
    }
  }
  return tensors;
}

NamedTensors run_once(const Engine& engine, const NamedTensors& tensors) {
  Context context(engine);
  return context.run(write_states(context, engine, tensors));
}

}  // namespace castiron
