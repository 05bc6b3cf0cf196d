// What system.h does alike on every system.
#include "base/system.h"

#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace castiron {

std::shared_ptr<std::byte> allocate_zeroed(size_t bytes) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPagesFrom = size_t{256} << 10U;
  if (bytes >= kPagesFrom) {
    if (std::shared_ptr<std::byte> pages = allocate_pages(bytes)) return pages;
    fail_invalid("out of memory: cannot allocate {}; use smaller shapes or free some memory",
                 bytes_text(static_cast<int64_t>(bytes)));
  }
  auto* memory = static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kAlignment}));
  std::memset(memory, 0, bytes);
  return {memory, [](std::byte* start) { ::operator delete(start, std::align_val_t{kAlignment}); }};
}

}  // namespace castiron
