#include "support/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#include <stdexcept>

namespace {

std::atomic<int64_t> of_process = 0;
thread_local int64_t of_thread = 0;

// A test has always allocated before it asks.
int64_t checked(int64_t count) {
  if (count == 0) throw std::logic_error("another operator new is in use");
  return count;
}

}  // namespace

// Weak, since a sanitizer has its own.
[[gnu::weak]] void* operator new(size_t bytes) {
  ++of_process;
  ++of_thread;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::weak]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::weak]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace castiron::test {

int64_t allocations_of_process() { return checked(of_process); }
int64_t allocations_of_thread() { return checked(of_thread); }

}  // namespace castiron::test
