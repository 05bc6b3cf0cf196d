#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

namespace castiron::cpu {

/// One thread's access to the tasks of a job. Each thread owns a run of consecutive tasks, so that it meets
/// the same data in one kernel after another. When that is done it takes from the ends of the others' runs.
class Tasks {
 public:
  /// The first task in the low half, and the end in the high half.
  struct alignas(64) Run {
    std::atomic<uint64_t> bounds = 0;
  };

  Tasks(std::span<Run> runs, int thread, bool backwards)
      : runs_(runs), thread_(thread), backwards_(backwards) {}

  /// Below the pool's thread count, and unique within the job.
  int thread() const { return thread_; }
  std::optional<int64_t> next();

 private:
  std::span<Run> runs_;
  int thread_;
  bool backwards_;
};

/// Workers spin for a moment after a job, and then sleep. A job never waits for a worker that has not joined
/// it, so a busy machine slows it only by the cores that it lacks. The workers serve one job at a time; a job
/// that finds them taken runs on its caller's thread. The child of a fork() gets new workers at its first
/// job.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(runs_.size()); }

  /// Calls `body(Tasks&)` on one or more threads, which between them get each of `count` tasks once.
  /// `count` is below 2^32, and `body` does not throw. With `backwards`, each thread has the same tasks as
  /// without, but starts at the last.
  template <class Body>
  void run(int64_t count, const Body& body, bool backwards = false) {
    run_job(count,
            {&body, [](const void* erased, Tasks& tasks) { (*static_cast<const Body*>(erased))(tasks); },
             backwards});
  }

 private:
  struct Job {
    const void* body = nullptr;
    void (*call)(const void*, Tasks&) = nullptr;
    bool backwards = false;
  };

  // What a fork() leaves unusable: the threads are gone, and one of them may have held the mutex.
  struct Crew {
    std::vector<std::thread> threads;
    std::mutex mutex;
    std::condition_variable wake;
  };

  void start();
  bool has_workers();
  void run_job(int64_t count, Job job);
  void announce();
  void await_announcement(uint32_t seen);
  void serve(int thread);
  void stop();

  std::vector<Tasks::Run> runs_;
  std::unique_ptr<Crew> crew_;
  // The fork_generation() in which the crew runs, and the latest in which a thread has set out to start one.
  std::atomic<uint32_t> generation_, claimed_generation_;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> taken_ = false;

  alignas(64) std::atomic<uint32_t> announcements_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  Job job_;
  alignas(64) std::atomic<int> joined_ = 0;
};

}  // namespace castiron::cpu
