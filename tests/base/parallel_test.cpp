#include "base/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <thread>

#include "base/interrupt.h"

namespace castiron {
namespace {

[[noreturn]] void work_for_ever() {
  while (true) {
    check_interrupt();
    std::this_thread::yield();
  }
}

TEST(RunInParallel, AnInterruptOfTheCallerEndsTheJobs) {
  std::atomic<int> started = 0;
  const InterruptScope scope([&] {
    if (started > 0) throw std::range_error("interrupted");
  });
  const auto job = [&](size_t) {
    ++started;
    work_for_ever();
  };
  EXPECT_THROW(run_in_parallel(10000, job), std::range_error);
  EXPECT_LT(started, 10000);
}

TEST(RunInParallel, AFailureEndsTheOtherJobsAndIsWhatIsThrown) {
  const auto job = [](size_t index) {
    if (index == 0) throw std::range_error("failed");
    work_for_ever();
  };
  EXPECT_THROW(run_in_parallel(10000, job), std::range_error);
}

}  // namespace
}  // namespace castiron
