#include "runtime/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <latch>

namespace castiron::cpu {
namespace {

bool runs_each_task_once(ThreadPool& pool, int count, bool backwards = false) {
  std::vector<int> visits(count);
  pool.run(
      count,
      [&](Tasks& tasks) {
        while (const auto task = tasks.next()) ++visits[*task];
      },
      backwards);
  return std::ranges::count(visits, 1) == count;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 300; ++count)
      ASSERT_TRUE(runs_each_task_once(pool, count) && runs_each_task_once(pool, count, true));
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::future<bool>> callers;
  for (int i = 0; i < 4; ++i) {
    callers.push_back(std::async(std::launch::async, [&] {
      bool right = true;
      for (int round = 0; round < 2000; ++round) right = runs_each_task_once(pool, 50) && right;
      return right;
    }));
  }
  for (std::future<bool>& caller : callers) EXPECT_TRUE(caller.get());
}

TEST(ThreadPool, WakesItsWorkersFromSleep) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_here(3);
  std::vector<int> seen(3);
  pool.run(3, [&](Tasks& tasks) {
    ++seen[tasks.thread()];
    all_here.arrive_and_wait();
  });
  EXPECT_EQ(seen, std::vector<int>(3, 1));
}

}  // namespace
}  // namespace castiron::cpu
