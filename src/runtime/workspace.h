#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

/// Every allocation starts on such a boundary.
constexpr size_t kAllocationAlignment = 256;

/// Memory from the caller's allocator, if that is set, or else from the system or the driver. For a GPU, its
/// context must be current, now and when the memory is freed.
std::shared_ptr<std::byte> allocate(const Allocator& allocator, int64_t bytes, Memory memory);

/// Memory that only ever grows, so that steady runs allocate nothing.
class Workspace {
 public:
  std::byte* data() const { return memory_.get(); }
  /// -1 while there is no memory at all.
  int64_t capacity() const { return capacity_; }

  /// Gives up the memory. The next reserve() still asks for more than this was.
  std::shared_ptr<std::byte> release();

  /// At least `bytes` bytes. The contents do not survive growth.
  std::byte* reserve(const Allocator& allocator, int64_t bytes, Memory memory);

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t capacity_ = -1;
  int64_t outgrown_ = 0;
};

}  // namespace castiron
