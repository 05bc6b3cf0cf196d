#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "plan/plan_data.h"
#include "runtime/cuda/device.h"

namespace castiron {

/// Memory on the host or the device that only ever grows, so that steady runs allocate nothing.
class Workspace {
 public:
  /// At least `bytes` bytes. The contents do not survive growth. With `keeps_old`, the device memory that it
  /// outgrows stays allocated for as long as this object lives.
  std::byte* reserve(int64_t bytes, fb::Place place, bool keeps_old = false);

 private:
  std::shared_ptr<std::byte> host_;
  std::optional<cuda::Buffer> device_;
  std::vector<cuda::Buffer> outgrown_;
  int64_t capacity_ = -1;
};

}  // namespace castiron
