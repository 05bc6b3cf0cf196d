#include "runtime/workspace.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "runtime/cuda/device.h"

namespace castiron {

std::shared_ptr<std::byte> allocate(const Allocator& allocator, int64_t bytes, Memory memory) {
  if (!allocator.allocate && memory == Memory::kHost) return allocate_zeroed(bytes);
  if (!allocator.allocate) {
    const auto buffer = std::make_shared<cuda::Buffer>(bytes);
    return {buffer, buffer->data()};
  }
  size_t room = static_cast<size_t>(bytes) + kAllocationAlignment;
  void* start = allocator.allocate(room, memory);
  if (start == nullptr) {
    fail_invalid("the allocator has no {} of {} memory; free some, or use smaller shapes", bytes_text(bytes),
                 memory == Memory::kHost ? "host" : "device");
  }
  const std::shared_ptr<void> owner(start,
                                    [free = allocator.free, memory](void* each) { free(each, memory); });
  return {owner, static_cast<std::byte*>(std::align(kAllocationAlignment, bytes, start, room))};
}

std::shared_ptr<std::byte> Workspace::release() {
  if (memory_) outgrown_ = std::exchange(capacity_, -1);
  return std::move(memory_);
}

std::byte* Workspace::reserve(const Allocator& allocator, int64_t bytes, Memory memory) {
  if (bytes > capacity_ || !memory_) {
    release();
    // A value that grows a little at each step must not be allocated anew each time.
    const int64_t capacity = std::max({bytes, outgrown_ + outgrown_ / 4, int64_t{64}});
    memory_ = allocate(allocator, capacity, memory);
    capacity_ = capacity;
  }
  return data();
}

}  // namespace castiron
