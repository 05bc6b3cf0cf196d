#pragma once

#include "compiler/tuning/region_timings.h"

namespace castiron {

/// Takes those offers of fusion/spans/ whose regions are faster than the sum of the ones that they replace.
/// `spans_range` is as for list_jobs().
void take_faster_offers(Schedule& schedule, const Target& target, RegionTimings& timings, bool spans_range);

}  // namespace castiron
