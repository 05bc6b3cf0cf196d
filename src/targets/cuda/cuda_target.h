#pragma once

#include <memory>

#include "runtime/cuda/generations.h"
#include "targets/target.h"

namespace castiron::cuda {

class Nvrtc;

struct TargetOptions {
  DeviceInfo device;
  /// Whether that is a card in this machine.
  bool is_here = false;
  bool dependent_launch = true;
  bool overflow_check = true;
  /// Whether kernels are left as PTX, for the driver to finish.
  bool as_ptx = false;
  /// Only compiling and least_cuda() need it.
  const Nvrtc* nvrtc = nullptr;

  Architecture architecture() const { return {device.capability, as_ptx}; }
  Generation generation() const { return architecture().features(); }
};

std::unique_ptr<Target> make_target(const TargetOptions& options);

}  // namespace castiron::cuda
