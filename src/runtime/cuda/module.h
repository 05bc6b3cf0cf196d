#pragma once

#include <span>
#include <string>

#include "runtime/cuda/device.h"

namespace castiron::cuda {

/// A loaded cubin with one kernel.
class Module {
 public:
  /// A kernel that `overlaps` others is launched with programmatic dependent launch.
  Module(std::span<const std::byte> cubin, const std::string& entry, bool overlaps);

  /// Lets launches use this much dynamic shared memory. Launches of one kernel may differ in that.
  void allow_shared_bytes(int bytes);

  void* function() const { return function_; }

 private:
  Handle module_;
  void* function_ = nullptr;
  int shared_bytes_ = 0;
};

}  // namespace castiron::cuda
