#pragma once

#include <vector>

#include "fusion/indexing.h"

namespace castiron {

/// The memory order that each value has if it is stored. Convolutions are channels-last, and what follows
/// them keeps that order, so a source's own transposes cost nothing and NHWC and NCHW models give the same
/// kernels.
std::vector<Order> assign_layouts(const Graph& graph);

/// The order with `axis` fastest and the others as they are.
Order with_fastest(int axis, int rank);

}  // namespace castiron
