#include "targets/cuda/tuning_device.h"

#include <algorithm>
#include <cmath>

#include <chrono>
#include <thread>
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

namespace castiron::cuda {
namespace {

class Gpu final : public TuningDevice {
 public:
  explicit Gpu(int ordinal) : ordinal_(ordinal) {}

  EngineOptions engine_options() const override {
    return {.device = "cuda:" + std::to_string(ordinal_), .threads = 1};
  }
  Memory memory() const override { return Memory::kDevice; }

  std::shared_ptr<std::byte> allocate(size_t bytes) const override {
    const DeviceScope scope(ordinal_);
    const auto buffer = std::make_shared<Buffer>(bytes);
    return {buffer->data(), [buffer, ordinal = ordinal_](std::byte*) {
              const ReleaseScope release(ordinal);
              const Buffer freed = std::move(*buffer);
            }};
  }

  void copy(void* target, const void* source, size_t bytes) const override {
    const DeviceScope scope(ordinal_);
    copy_async(target, source, bytes, nullptr);
    synchronize(nullptr);
  }

  // In a network a launch overlaps its neighbours, so one alone would look too slow.
  int repeats() const override { return 8; }
  // Enough to keep NVRTC busy on every core.
  size_t compile_batch() const override { return 128; }

  double time(Context& context, int runs) const override {
    // The first run launches kernel by kernel, and the second records a graph.
    constexpr int kWarmUps = 2;
    constexpr int kRounds = 4;
    const DeviceScope scope(ordinal_);
    const Stream stream;
    const std::vector<Event> events(kRounds + 1);
    for (int run = 0; run < kWarmUps; ++run) context.enqueue(stream.handle());
    // The stream pauses until the rounds are queued, so that a busy host leaves no gaps between them.
    const auto pause = [](void* /*unused*/) { std::this_thread::sleep_for(std::chrono::microseconds(200)); };

    check(driver().cuLaunchHostFunc(static_cast<CUstream>(stream.handle()), pause, nullptr),
          "timing a kernel");
    context.enqueue(stream.handle());
    events[0].record(stream.handle());
    for (int round = 1; round <= kRounds; ++round) {
      for (int run = 0; run < runs; ++run) context.enqueue(stream.handle());
      events[round].record(stream.handle());
    }
    context.synchronize();
    double fastest = HUGE_VAL;
    for (int round = 1; round <= kRounds; ++round)
      fastest = std::min(fastest, events[round].milliseconds_since(events[round - 1]));
    return fastest / runs;
  }

 private:
  int ordinal_;
};

}  // namespace

std::unique_ptr<TuningDevice> make_tuning_device(int ordinal) { return std::make_unique<Gpu>(ordinal); }

}  // namespace castiron::cuda
