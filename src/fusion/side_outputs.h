#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// Where a loop only converts what another has stored, as when a norm's result is rounded to 8 bits, the
/// earlier loop stores both.
void merge_conversions(Block& block);

}  // namespace castiron
