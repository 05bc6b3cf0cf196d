#pragma once

#include "castiron/compiler.h"
#include "compiler/assembly/assemble.h"

namespace castiron {

/// Whether regions get a kernel for each of several sizes across the range of the inputs' shapes.
inline bool tunes_across_range(const Target& target, const CompileOptions& options) {
  return target.can_skip_kernels() && options.effort > 0;
}

/// What each region's kernel took when it was timed alone, at the largest shapes that it is tuned for.
using RegionTimes = std::unordered_map<const Region*, double>;

/// Settles how the steps of one Site::device run: which offers of fusion/spans/ are taken, which steps run
/// side by side, and each region's tactic, whose kernel it builds and compiles. Without a tuning device, only
/// cached timings and the cost model count. For device 0 it moves the steps, so that must come first.
RegionTimes choose_kernels(Schedule& schedule, int device, const Target& target,
                           const CompileOptions& options, ChosenKernels& chosen);

}  // namespace castiron
