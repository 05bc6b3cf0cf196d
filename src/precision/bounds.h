#pragma once

#include <cmath>
#include <vector>

#include "ir/graph.h"

namespace castiron {

struct Bounds {
  double lower = -HUGE_VAL;
  double upper = HUGE_VAL;
};

/// For each value, the bounds that follow from the graph alone: a ReLU gives no negative values, and a GELU
/// none below -0.17. They are for placing 8-bit ranges, and are close rather than proved.
std::vector<Bounds> find_bounds(const Graph& graph);

}  // namespace castiron
