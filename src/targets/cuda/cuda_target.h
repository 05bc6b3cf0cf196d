#pragma once

#include <memory>
#include <string_view>

#include "runtime/cuda/device.h"
#include "targets/target.h"

namespace castiron::cuda {

struct TargetOptions {
  DeviceInfo device;
  bool dependent_launch = true;
  /// Whether kernels are left as PTX, for the driver to finish.
  bool as_ptx = false;
};

std::unique_ptr<Target> make_target(const TargetOptions& options);

/// A typical card of an architecture such as "sm_86", to build for when none is at hand.
DeviceInfo typical_device(std::string_view architecture);

/// Whether NVRTC can be loaded. If not, `why_not` says so, with the remedy.
bool has_compiler(std::string& why_not);

}  // namespace castiron::cuda
