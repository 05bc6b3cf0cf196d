// The variables that a plan keeps as its state: those that each call updates, and that an output depends on.
#pragma once

#include <set>
#include <string>

#include "frontends/tensorflow/scope.h"

namespace castiron::tensorflow {

/// It takes two imports: one with every variable that could be state, which shows those that must be.
class VariableStates {
 public:
  /// Adds an input for each of the `chosen` variables; if that is null, for each one that could be state.
  VariableStates(Model& model, const Body& body, Builder& builder, const std::set<std::string>* chosen);
  VariableStates(const VariableStates&) = delete;
  VariableStates& operator=(const VariableStates&) = delete;
  ~VariableStates() { model_.states().clear(); }

  /// Adds their new values, after the other outputs.
  void add_outputs(Scope& scope) const;

 private:
  Model& model_;
  bool is_trial_;
  std::vector<std::pair<std::string, Port>> final_values_;
};

/// The states that the graph's other outputs or its checks depend on, in the same run or a later one.
std::set<std::string> needed_states(const Graph& graph);

}  // namespace castiron::tensorflow
