#pragma once

#include <cstdint>

namespace castiron {

/// A number that is larger in the child of a fork() than it was in the parent. What belongs to one process,
/// such as its threads or its connection to the GPU, remembers the number under which it was made.
uint32_t fork_generation();

}  // namespace castiron
