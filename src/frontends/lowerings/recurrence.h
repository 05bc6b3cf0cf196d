#pragma once

#include <functional>

#include "frontends/lowerings/control_flow.h"

namespace castiron {

/// Gives the next states, of which the first is the step's output, from one step's input and the last states.
using Cell = std::function<std::vector<Val>(Nested& body, Val input, const std::vector<Val>& states)>;

struct Recurrence {
  Val outputs;  ///< [time, batch, features]
  std::vector<Val> states;
};

/// Runs `cell` over `inputs` [time, batch, features] from `states` [batch, features]. Beyond its length in
/// `lengths` [batch], which may be empty, a sequence keeps its states and gives zeros.
Recurrence run_recurrence(Val inputs, const std::vector<Val>& states, Val lengths, bool backwards,
                          const Cell& cell);

}  // namespace castiron
