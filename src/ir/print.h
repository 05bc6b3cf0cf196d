#pragma once

#include <string>

#include "ir/graph.h"

namespace castiron {

/// "float32[batch, 3]"
std::string to_string(const TensorType& type);

/// The primitive's name and attributes. Large constants and subgraphs are only summarised.
std::string to_string(const Op& op);

/// One line for each node, with subgraphs indented.
std::string to_string(const Graph& graph);

}  // namespace castiron
