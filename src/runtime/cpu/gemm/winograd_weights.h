#pragma once

#include "runtime/cpu/gemm/packed_weights.h"

namespace castiron::cpu {

/// From float32 filters whose K is [3, 3, channels], their values at the points for patches of `size`.
PackedWeights to_winograd_points(const PackedWeights& filters, int size);

/// The same from quads to pairs of int16.
PackedWeights quads_to_winograd_points(const PackedWeights& filters, int size);

/// Whether no image can give these quads a sum that is too large for winograd_lost_bits().
bool is_exact_in_winograd(const PackedWeights& filters, int size);

}  // namespace castiron::cpu
