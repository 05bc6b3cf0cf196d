#pragma once

#include <span>
#include <string>

#include "runtime/cuda/device.h"

namespace castiron::cuda {

/// The architecture whose kernels are PTX, which the driver compiles for any card that Castiron supports.
constexpr std::string_view kPortableTarget = "compute_80";

/// A loaded cubin with one kernel.
class Module {
 public:
  Module(std::span<const std::byte> cubin, const std::string& entry);

  /// Lets launches use this much dynamic shared memory. Launches of one kernel may differ in that.
  void allow_shared_bytes(int bytes);

  void* function() const { return function_; }

 private:
  Handle module_;
  void* function_ = nullptr;
  int shared_bytes_ = 0;
};

/// Whether machine code for `architecture`, such as "sm_86", runs on the device.
bool runs_on(std::string_view architecture, const DeviceInfo& device);

}  // namespace castiron::cuda
