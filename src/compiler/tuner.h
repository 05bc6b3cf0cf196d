#pragma once

#include <optional>
#include <span>

#include "castiron/compiler.h"
#include "compiler/assemble.h"
#include "compiler/trial.h"

namespace castiron {

struct TuningJob {
  /// It loses the constants that its kernel has packed.
  Region* region = nullptr;
  /// False if its shapes are not known well enough to run it, such as those that depend on data.
  bool can_time = true;
};

/// Chooses a tactic for each region, and builds and compiles its kernel. Equal regions are tuned once,
/// timings are kept in the disk cache, and a candidate whose output disagrees with the others is rejected.
/// Without a testbed, only cached timings and the cost model count.
void choose_kernels(std::span<const TuningJob> jobs, const Target& target,
                    const std::optional<Testbed>& testbed, const CompileOptions& options,
                    ChosenKernels& chosen);

}  // namespace castiron
