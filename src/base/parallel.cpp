#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/interrupt.h"
#include "base/system.h"

namespace castiron {
namespace {

// Ends a job because another has failed, or the caller was interrupted.
struct Abandoned : std::exception {};

}  // namespace

// The calling thread takes no job, so that it can poll for an interrupt however long one takes.
void run_in_parallel(size_t count, const std::function<void(size_t)>& job) {
  constexpr std::chrono::milliseconds kPollPeriod{20};
  std::atomic<size_t> next = 0;
  std::atomic<bool> is_abandoned = false;
  const auto work = [&] {
    const InterruptScope scope([&] {
      if (is_abandoned) throw Abandoned();
    });
    try {
      for (size_t index = next++; index < count && !is_abandoned; index = next++) job(index);
    } catch (...) {
      // Only the first exception is the cause.
      if (!is_abandoned.exchange(true)) throw;
    }
  };
  // Their destructors wait for the threads.
  std::vector<std::future<void>> workers;
  try {
    const size_t threads = count > 1 ? std::min<size_t>(count, available_cores()) : count;
    for (size_t i = 0; i < threads; ++i) workers.push_back(std::async(std::launch::async, work));
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(kPollPeriod) == std::future_status::timeout) check_interrupt();
      worker.get();
    }
  } catch (...) {
    is_abandoned = true;
    throw;
  }
}

}  // namespace castiron
