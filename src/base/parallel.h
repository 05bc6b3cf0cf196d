#pragma once

#include <cstddef>
#include <functional>

namespace castiron {

/// Calls `job(0)` to `job(count - 1)` on all available cores, and rethrows the first exception. It starts
/// threads, so it is for the long jobs of builds and refits, not for kernels. After an exception or an
/// interrupt, the jobs under way end at their next check_interrupt(), and no more start. `on_progress` is
/// called on this thread.
void run_in_parallel(size_t count, const std::function<void(size_t)>& job,
                     const std::function<void(size_t done)>& on_progress = {});

}  // namespace castiron
