// A decoder multiplies a few rows by weights that do not fit any cache, so its time is that of reading them.
// Kernels for that fetch their weights while the kernels before them still run, which timing one alone, over
// and over, would not show. So they are not timed: they take every size with few rows.
#pragma once

#include <string>
#include <vector>

#include "compiler/assembly/assemble.h"

namespace castiron {

/// Sets Region::streams, if the plan keeps state, has packed weights, or is tuned for few rows of large
/// weights; and where the pattern `force_tactic` matches such a kernel.
void mark_streaming_regions(Schedule& schedule, const Target& target, const std::string& force_tactic);

/// Adds the kernels for few rows of a region that streams, and limits its others to more rows.
void add_streaming_kernels(const Region& region, const std::string& weight_layout, const Target& target,
                           std::vector<ChosenKernel>& kernels);

}  // namespace castiron
