#include "base/fork.h"

#include <pthread.h>

namespace castiron {
namespace {

// Written only while the child has one thread.
uint32_t generation = 0;

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint32_t fork_generation() { return generation; }

}  // namespace castiron
