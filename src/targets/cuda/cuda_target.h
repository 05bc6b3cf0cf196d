#pragma once

#include <memory>

#include "runtime/cuda/generations.h"
#include "targets/target.h"

namespace castiron::cuda {

struct TargetOptions {
  DeviceInfo device;
  /// Whether that is a card in this machine.
  bool is_here = false;
  bool dependent_launch = true;
  /// Whether kernels are left as PTX, for the driver to finish.
  bool as_ptx = false;

  Generation generation() const { return generation_of(device.capability); }
};

std::unique_ptr<Target> make_target(const TargetOptions& options);

/// Whether NVRTC can be loaded. If not, `why_not` says so, with the remedy.
bool has_compiler(std::string& why_not);

}  // namespace castiron::cuda
