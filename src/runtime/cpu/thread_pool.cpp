#include "runtime/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <tuple>

#include "base/fork.h"
#include "runtime/cpu/kernel.h"

namespace castiron::cpu {
namespace {

constexpr uint64_t kEndUnit = uint64_t{1} << 32U;

// Longer than the gaps between the kernels of a run, and short enough that an idle engine costs nothing.
constexpr std::chrono::microseconds kSpinTime{500};

void pause_briefly() {
#if HWY_ARCH_ARM_A64
  // Highway's pause is empty on Arm, and most cores treat YIELD as a no-op. ISB does take some cycles.
  asm volatile("isb");
#else
  hwy::Pause();
#endif
}

// Spins for a few microseconds. If that is in vain, it offers the core to whichever thread is waiting for
// one.
template <class Condition>
bool spin_for(const Condition& holds) {
  for (int i = 0; i < 128; ++i) {
    if (holds()) return true;
    pause_briefly();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

std::optional<int64_t> Tasks::next() {
  for (size_t i = 0; i < runs_.size(); ++i) {
    std::atomic<uint64_t>& run = runs_[i == 0 ? thread_ : (thread_ + i) % runs_.size()].bounds;
    uint64_t bounds = run.load(std::memory_order_relaxed);
    const bool takes_first = (i == 0) != backwards_;
    while (bounds % kEndUnit < bounds / kEndUnit) {
      const uint64_t rest = takes_first ? bounds + 1 : bounds - kEndUnit;
      // A thread that is alone saves the locked instruction, which is much of a tiny kernel's time.
      if (runs_.size() == 1) run.store(rest, std::memory_order_relaxed);
      if (runs_.size() == 1 || run.compare_exchange_weak(bounds, rest, std::memory_order_relaxed))
        return takes_first ? bounds % kEndUnit : bounds / kEndUnit - 1;
    }
  }
  return std::nullopt;
}

ThreadPool::ThreadPool(int threads)
    : runs_(std::max(threads, 1)), generation_(fork_generation()), claimed_generation_(fork_generation()) {
  start();
}

ThreadPool::~ThreadPool() {
  if (generation_ == fork_generation()) {
    stop();
  } else {
    std::ignore = crew_.release();
  }
}

void ThreadPool::start() {
  crew_ = std::make_unique<Crew>();
  try {
    for (int thread = 1; thread < threads(); ++thread)
      crew_->threads.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  announce();
  for (std::thread& worker : crew_->threads) worker.join();
}

// After a fork, the first thread to come here starts a new crew, and the others work alone meanwhile.
bool ThreadPool::has_workers() {
  if (threads() == 1) return false;
  const uint32_t generation = fork_generation();
  if (generation_.load(std::memory_order_acquire) == generation) return true;
  if (claimed_generation_.exchange(generation) == generation) return false;
  std::ignore = crew_.release();
  sleepers_ = joined_ = 0;
  taken_ = open_ = stopping_ = false;
  start();
  generation_.store(generation, std::memory_order_release);
  return true;
}

void ThreadPool::run_job(int64_t count, Job job) {
  if (count <= 0) return;
  if (count == 1 || !has_workers() || taken_.exchange(true, std::memory_order_acquire)) {
    Tasks::Run all{count * kEndUnit};
    Tasks tasks({&all, 1}, 0, job.backwards);
    job.call(job.body, tasks);
    return;
  }
  const auto start_of = [&](int thread) { return (count * thread + threads() - 1) / threads(); };
  for (int thread = 0; thread < threads(); ++thread) {
    runs_[thread].bounds.store(start_of(thread) + start_of(thread + 1) * kEndUnit, std::memory_order_relaxed);
  }
  job_ = job;
  open_ = true;
  announce();
  Tasks tasks(runs_, 0, job.backwards);
  job.call(job.body, tasks);
  // A worker joins before it looks at `open_`, so either it sees the job closed or it is waited for.
  open_ = false;
  while (!spin_for([&] { return joined_ == 0; })) {
  }
  taken_.store(false, std::memory_order_release);
}

void ThreadPool::announce() {
  ++announcements_;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(crew_->mutex);
  crew_->wake.notify_all();
}

void ThreadPool::await_announcement(uint32_t seen) {
  const auto announced = [&] { return announcements_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (spin_for(announced)) return;
  }
  std::unique_lock lock(crew_->mutex);
  ++sleepers_;
  crew_->wake.wait(lock, announced);
  --sleepers_;
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    await_announcement(seen);
    seen = announcements_;
    if (stopping_) return;
    ++joined_;
    if (open_) {
      Tasks tasks(runs_, thread, job_.backwards);
      job_.call(job_.body, tasks);
    }
    --joined_;
  }
}

std::shared_ptr<ThreadPool> make_thread_pool(int threads) { return std::make_shared<ThreadPool>(threads); }

}  // namespace castiron::cpu
