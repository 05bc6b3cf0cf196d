#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "castiron/compiler.h"
#include "compiler/assembly/assemble.h"
#include "compiler/tuning/kernel_timer.h"

namespace castiron {

/// One device that the plan is built for.
struct Backend {
  std::unique_ptr<Target> target;
  /// None for a GPU that is not in this machine.
  std::optional<Testbed> testbed;
  /// Its place, architecture and precision.
  VariantSpec spec;
};

/// The devices that the options ask for, in the order that the runtime should prefer them. Says which were
/// taken.
std::vector<Backend> choose_backends(const CompileOptions& options);

Backend make_cpu_backend(const CompileOptions& options);

}  // namespace castiron
