// Random numbers as a hash of a seed and the element's position: the same on every device and in every run.
#pragma once

#include "ir/math.h"

namespace castiron {

/// float32 in [0, 1). `stream` is a rank-0 int64; each value of it gives other numbers.
Val random_uniform(Val stream, const Shape& shape, uint64_t seed);
/// float32 with mean 0 and deviation 1.
Val random_normal(Val stream, const Shape& shape, uint64_t seed);

}  // namespace castiron
