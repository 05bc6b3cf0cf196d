#pragma once

#include "runtime/cpu/gemm/packed_weights.h"

namespace castiron::cpu {

/// From float32 filters whose K is [3, 3, channels], their values at the points for patches of `size`.
PackedWeights to_winograd_points(const PackedWeights& filters, int size);

}  // namespace castiron::cpu
