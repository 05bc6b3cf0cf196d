#pragma once

#include <cstddef>
#include <functional>

namespace castiron {

/// Calls `job(0)` to `job(count - 1)` on all available cores, and rethrows the first exception. It starts
/// threads, so it is for the compiler's long jobs, not for kernels.
void run_in_parallel(size_t count, const std::function<void(size_t)>& job);

}  // namespace castiron
