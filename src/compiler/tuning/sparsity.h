// Weights are 2:4 sparse if, along K or a convolution's input channels, at most two of each four are not
// zero.
#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// Sets Region::is_sparse for the layers with such weights, unless a refit could change them or other kernels
/// read them too.
void mark_sparse_regions(Schedule& schedule);

}  // namespace castiron
