#pragma once

#include <vector>

#include "fusion/region.h"

namespace castiron::cuda {

/// Formulas without loop variables, the largest of which bounds every index that a kernel for the region
/// computes. A fused loop may count far more points than any of its operands has elements.
std::vector<Dim> index_bounds(const Region& region);

}  // namespace castiron::cuda
