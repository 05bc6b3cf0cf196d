#pragma once

#include "ir/math.h"

namespace castiron {

/// For each element of `x`, the row of `values` whose key it is, or else `fallback`, which has a row's shape.
/// The keys are a vector of constants. A NaN is equal to a NaN, and of equal keys the last counts.
Val look_up(Val x, Val keys, Val values, Val fallback);

}  // namespace castiron
