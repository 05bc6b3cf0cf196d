#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// Sets Step::goes_backwards. When a kernel has passed over a tensor that is too large for the cache, only
/// the end of it is still there. The next kernel would evict that before reaching it, unless it begins there.
void alternate_directions(Schedule& schedule);

}  // namespace castiron
