#pragma once

#include "fusion/schedule.h"

namespace castiron {

/// Where a loop only converts or copies what another has stored, the earlier loop stores both. That happens
/// when a norm's result is rounded to 8 bits, and when a recurrent layer's state is added to its outputs.
void merge_conversions(Block& block);

}  // namespace castiron
