#include "runtime/workspace.h"

#include "base/system.h"

namespace castiron {

std::byte* Workspace::reserve(int64_t bytes, fb::Place place, bool keeps_old) {
  if (bytes > capacity_ || capacity_ < 0) {
    // A value that grows a little at each step must not be allocated anew each time.
    const int64_t capacity = std::max({bytes, capacity_ + capacity_ / 4, int64_t{64}});
    capacity_ = -1;
    host_.reset();
    if (keeps_old && device_) outgrown_.push_back(*std::move(device_));
    device_.reset();
    if (place == fb::Place::Device) {
      device_.emplace(capacity);
    } else {
      host_ = allocate_zeroed(capacity);
    }
    capacity_ = capacity;
  }
  return device_ ? device_->data() : host_.get();
}

}  // namespace castiron
