#include "targets/cpu/tuning_device.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "base/system.h"

namespace castiron::cpu {
namespace {

class Host final : public TuningDevice {
 public:
  explicit Host(int threads) : threads_(threads) {}

  EngineOptions engine_options() const override { return {.device = "cpu", .threads = threads_}; }
  Memory memory() const override { return Memory::kHost; }
  std::shared_ptr<std::byte> allocate(size_t bytes) const override { return allocate_zeroed(bytes); }
  void copy(void* target, const void* source, size_t bytes) const override {
    std::memcpy(target, source, bytes);
  }
  int repeats() const override { return 1; }
  size_t compile_batch() const override { return 1; }

  // The fastest of two to five runs, after one that warms the caches.
  double time(Context& context, int runs) const override {
    constexpr int kMostRounds = 5;
    constexpr double kEnoughMilliseconds = 20;
    context.enqueue();
    double fastest = HUGE_VAL;
    double spent = 0;
    for (int round = 0; round < 2 || (round < kMostRounds && spent < kEnoughMilliseconds); ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (int run = 0; run < runs; ++run) context.enqueue();
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      fastest = std::min(fastest, taken.count());
      spent += taken.count();
    }
    return fastest / runs;
  }

 private:
  int threads_;
};

}  // namespace

std::unique_ptr<TuningDevice> make_tuning_device(int threads) { return std::make_unique<Host>(threads); }

}  // namespace castiron::cpu
