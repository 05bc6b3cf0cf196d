#pragma once

#include <optional>

#include "ir/graph.h"

namespace castiron {

/// Rewrites each norm whose statistics span a long axis of memory, such as a group or instance norm of a
/// channels-last image, as op::Moments and elementwise arithmetic. Both then walk the tensor in memory order,
/// on the whole device. Gives nothing if there is no such norm.
std::optional<Graph> split_group_norms(const Graph& graph);

}  // namespace castiron
