// Layers in which each row goes through a few of many sets of weights, as in a mixture of experts.
#pragma once

#include <functional>

#include "frontends/lowerings/control_flow.h"

namespace castiron {

/// The body of the loop over experts.
struct Expert {
  Nested& body;
  Dim number;

  /// This expert's part of an outer tensor whose first axis counts the experts. Empty stays empty.
  Val own(Val all) const;
};

/// Gives [rows, choices, width], in which [r, c] is what expert `chosen[r, c]` makes of row r of `x`. `layer`
/// is applied once for each expert in use, to all of its rows, so the work grows with the choices and not
/// with the experts.
Val apply_experts(Val x, Val chosen, const Dim& experts, const Dim& width,
                  const std::function<Val(const Expert&, Val rows)>& layer);

}  // namespace castiron
