#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/interrupt.h"
#include "base/options/spelling.h"
#include "base/system.h"

namespace castiron {
namespace {

// Ends a job because another has failed, or the caller was interrupted.
struct Abandoned : std::exception {};

}  // namespace

// The calling thread takes no job, so that it can poll for an interrupt however long one takes.
void run_in_parallel(size_t count, const std::function<void(size_t)>& job,
                     const std::function<void(size_t)>& on_progress) {
  constexpr std::chrono::milliseconds kPollPeriod{20};
  std::atomic<size_t> next = 0;
  std::atomic<bool> is_abandoned = false;
  std::atomic<size_t> done = 0;
  size_t reported = 0;
  const auto report = [&] {
    if (on_progress && done != reported) on_progress(reported = done);
  };
  const auto work = [&, caller = current_caller()] {
    const CallerScope spelling(caller);
    const InterruptScope scope([&] {
      if (is_abandoned) throw Abandoned();
    });
    try {
      for (size_t index = next++; index < count && !is_abandoned; index = next++, ++done) job(index);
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
      while (worker.wait_for(kPollPeriod) == std::future_status::timeout) {
        check_interrupt();
        report();
      }
      worker.get();
    }
    report();
  } catch (...) {
    is_abandoned = true;
    throw;
  }
}

}  // namespace castiron
