#include "frontends/tensorflow/states.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/inputs_and_outputs.h"

namespace castiron::tensorflow {
namespace {

// An assignment may change the extents that the variable leaves open.
op::Input declare_state(Model& model, const pb::Node& variable, SymbolTable& symbols) {
  const Tensor saved = model.variable(variable);
  const auto axes = stated_axes(model, TensorName(variable.name()));
  Shape shape = to_shape(saved.shape());
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (axes && axis < count_of(*axes) && (*axes)[axis].extent >= 0) continue;
    shape[axis] = symbols.add({.name = fmt::format("{}[{}]", variable.name(), axis),
                               .opt = std::max<int64_t>(saved.shape()[axis], 1)});
  }
  return {.name = variable.name(), .type = {saved.dtype(), shape}, .fallback = saved, .is_state = true};
}

}  // namespace

VariableStates::VariableStates(Model& model, const Body& body, Builder& builder,
                               const std::set<std::string>* chosen)
    : model_(model), is_trial_(chosen == nullptr) {
  for (const auto& [handle, value] : body.final_values()) {
    if (handle.node == Port::kGiven || !value) continue;
    const pb::Node& variable = *body.step(handle.node).node;
    if (is_trial_ ? model.settled().contains(variable.name()) : !chosen->contains(variable.name())) continue;
    try {
      model.states().emplace(variable.name(),
                             builder.input(declare_state(model, variable, builder.symbols())));
      final_values_.emplace_back(variable.name(), *value);
    } catch (const Error& error) {
      // Whatever reads the variable meets the same error.
      if (error.kind() == Error::Kind::kInternal) throw;
    }
  }
}

void VariableStates::add_outputs(Scope& scope) const {
  for (const auto& [name, port] : final_values_) {
    const Val before = model_.states().at(name);
    Val after = before;
    try {
      const Val written = scope.find(port).value();
      Shape shape = before.shape();
      for (int axis = 0; axis < std::min(before.rank(), written.rank()); ++axis) {
        if (!shape[axis].is_constant()) shape[axis] = written.dim(axis);
      }
      after = expect_shape(written, shape, fmt::format("the new value of variable '{}'", name));
    } catch (const Error& error) {
      if (!is_trial_ || error.kind() == Error::Kind::kInternal) throw;
    }
    scope.builder().add_output(name + "/next", after, {}, true);
  }
}

std::set<std::string> needed_states(const Graph& graph) {
  const int states = graph.state_count();
  std::vector<ValueId> pending;
  for (const Output& output : graph.outputs) {
    if (!output.is_state) pending.push_back(output.value);
  }
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Input>() && !node.defined_symbols().empty())
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  // An output may depend on no more than a variable's shape.
  for (const ValueId input : std::span(graph.inputs).last(states)) {
    if (!product(graph.type(input).shape).is_constant()) pending.push_back(input);
  }
  std::set<std::string> needed;
  for (std::vector<bool> seen(graph.values.size()); !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (seen[value]) continue;
    seen[value] = true;
    const Node& node = graph.producer(value);
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    if (const auto* input = node.as<op::Input>(); input != nullptr && input->is_state) {
      needed.insert(input->name);
      pending.push_back(
          graph.outputs.end()[std::ranges::find(graph.inputs, value) - graph.inputs.end()].value);
    }
  }
  return needed;
}

}  // namespace castiron::tensorflow
