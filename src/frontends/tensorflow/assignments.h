// The operators that assign to a variable, as functions from its old value to its new one.
#pragma once

#include "frontends/tensorflow/call.h"

namespace castiron::tensorflow {

/// Whether the operator sets all of the variable, so that the old value does not matter.
inline bool replaces_variable(std::string_view op) { return op == "AssignVariableOp" || op == "Assign"; }

/// The new value, for a step that has Step::assigns.
Val assigned_value(const Call& call);

}  // namespace castiron::tensorflow
