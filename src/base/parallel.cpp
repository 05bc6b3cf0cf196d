#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/interrupt.h"
#include "base/options/spelling.h"
#include "base/system.h"

namespace castiron {
namespace {

// Ends a job because another has failed, or the caller was interrupted.
struct Abandoned : std::exception {};

}  // namespace

// The calling thread takes no job, so that it can poll for an interrupt however long one takes. Futures
// would be shorter, but Clang cannot link MinGW's.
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
  std::mutex mutex;
  std::condition_variable has_ended;
  size_t ended = 0;
  std::exception_ptr failure;
  const auto work = [&, caller = current_caller()] {
    const CallerScope spelling(caller);
    const InterruptScope scope([&] {
      if (is_abandoned) throw Abandoned();
    });
    try {
      for (size_t index = next++; index < count && !is_abandoned; index = next++, ++done) job(index);
    } catch (...) {
      // Only the first exception is the cause.
      if (!is_abandoned.exchange(true)) failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    ++ended;
    has_ended.notify_one();
  };
  // Their destructors wait for the threads.
  std::vector<std::jthread> workers;
  try {
    const size_t threads = count > 1 ? std::min<size_t>(count, available_cores()) : count;
    for (size_t i = 0; i < threads; ++i) workers.emplace_back(work);
    const auto wait_for_all = [&] {
      std::unique_lock lock(mutex);
      return has_ended.wait_for(lock, kPollPeriod, [&] { return ended == threads; });
    };
    while (!wait_for_all()) {
      check_interrupt();
      report();
    }
    if (failure) std::rethrow_exception(failure);
    report();
  } catch (...) {
    is_abandoned = true;
    throw;
  }
}

}  // namespace castiron
