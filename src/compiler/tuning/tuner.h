#pragma once

#include <optional>
#include <span>

#include "castiron/compiler.h"
#include "compiler/assembly/assemble.h"
#include "compiler/tuning/tuning_jobs.h"

namespace castiron {

/// Chooses a tactic for each region, and builds and compiles its kernel. Equal regions are tuned once,
/// timings are kept in the disk cache, and a candidate whose output disagrees with the others is rejected.
/// Without a tuning device, only cached timings and the cost model count.
void choose_kernels(std::span<const TuningJob> jobs, const Target& target, const CompileOptions& options,
                    ChosenKernels& chosen);

}  // namespace castiron
