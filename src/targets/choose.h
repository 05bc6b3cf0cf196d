// From the user's devices to targets.
#pragma once

#include "castiron/compiler.h"
#include "targets/target.h"

namespace castiron {

/// The targets that the options ask for, in the order that the runtime should prefer them. Says which were
/// taken.
Targets choose_targets(const CompileOptions& options);

/// This machine's CPU, whatever devices the options name.
std::unique_ptr<Target> host_target(const CompileOptions& options);

/// Empty if a plan can be built for this GPU, and run on it.
std::string why_no_gpu(int ordinal);

}  // namespace castiron
