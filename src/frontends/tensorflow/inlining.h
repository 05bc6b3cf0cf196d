// Moves the nodes of functions into the main graph, where cuts can reach them and the order of their effects
// shows.
#pragma once

#include <functional>

#include "frontends/tensorflow/messages.h"

namespace castiron::tensorflow {

class Model;

/// Whether the node calls one function, whatever the data.
bool is_plain_call(const pb::Node& node);

/// Replaces each plain call that `is_wanted` by its function's nodes, and so on within those. The call
/// becomes an IdentityN of the results. A node keeps its name if no other has that, and else gets the names
/// of the calls before it, as in "call/node".
void inline_calls(const Model& model, Nodes& nodes, const std::function<bool(const pb::Node&)>& is_wanted);

}  // namespace castiron::tensorflow
