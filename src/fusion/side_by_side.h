#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// Moves small kernels up beside earlier ones that they do not depend on, such as those of another branch of
/// the network, and gives each such run of steps a Step::group. Only kernels of device 0 take part.
void group_independent_steps(Schedule& schedule);

}  // namespace castiron
