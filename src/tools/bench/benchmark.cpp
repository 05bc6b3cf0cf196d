#include "tools/bench/benchmark.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "runtime/cuda/device.h"
#include "tools/bench/stepper.h"
#include "tools/files/fed_states.h"

namespace castiron {
namespace {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Calls `measure(samples)`, which appends some, through the warm-up and then through the timed period.
template <class Measure>
Samples collect(const BenchmarkOptions& options, Measure measure) {
  const auto repeat = [&](double seconds, size_t fewest) {
    Samples samples;
    const Clock::time_point start = Clock::now();
    while (samples.size() < fewest || milliseconds_since(start) < 1000 * seconds) measure(samples);
    return samples;
  };
  constexpr size_t kFewestTimed = 3;
  repeat(options.warm_up_seconds, 1);
  return repeat(options.duration_seconds, kFewestTimed);
}

Samples time_each_run(Stepper& stepper, const BenchmarkOptions& options) {
  return collect(options, [&](Samples& samples) {
    stepper.prepare();
    const Clock::time_point start = Clock::now();
    stepper.context().enqueue();
    stepper.context().synchronize();
    samples.push_back(milliseconds_since(start));
  });
}

Samples time_on_cpu(Stepper& stepper, const BenchmarkOptions& options) {
  for (const auto& [name, tensor] : stepper.inputs())
    stepper.context().set_input(name, {tensor.dtype(), tensor.shape(), tensor.data(), Memory::kHost});
  return time_each_run(stepper, options);
}

Samples time_on_gpu(Stepper& stepper, const BenchmarkOptions& options) {
  constexpr double kBurstMilliseconds = 50;
  constexpr size_t kLongestBurst = 256;
  const cuda::DeviceScope scope(stepper.engine().cuda_device());
  cuda::Stream stream;
  std::vector<cuda::Event> events(kLongestBurst + 1);
  std::deque<cuda::Buffer> buffers;
  Context& context = stepper.context();
  for (const auto& [name, tensor] : stepper.inputs()) {
    cuda::Buffer& buffer = buffers.emplace_back(tensor.byte_size());
    buffer.upload(bytes_of(tensor));
    context.set_input(name, {tensor.dtype(), tensor.shape(), buffer.data(), Memory::kDevice});
  }
  if (!stepper.engine().states().empty()) return time_each_run(stepper, options);
  size_t burst = 1;
  return collect(options, [&](Samples& samples) {
    // The first run of a burst is not timed: while it works, the host gets ahead of the GPU.
    for (size_t i = 0; i <= burst; ++i) {
      context.enqueue(stream.handle());
      events[i].record(stream.handle());
    }
    context.synchronize();
    stream.synchronize();
    for (size_t i = 0; i < burst; ++i) samples.push_back(events[i + 1].milliseconds_since(events[i]));
    burst = static_cast<size_t>(std::clamp<double>(kBurstMilliseconds / samples.back(), 1, kLongestBurst));
  });
}

}  // namespace

double time_start(const std::function<Plan()>& open_plan, const EngineOptions& options,
                  const NamedTensors& inputs) {
  const Clock::time_point start = Clock::now();
  const Engine engine(open_plan(), options);
  Context context(engine);
  context.run(write_states(context, engine, inputs));
  return milliseconds_since(start);
}

BenchmarkResult benchmark(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& options) {
  Stepper stepper(engine, inputs);
  const Samples samples =
      engine.cuda_device() ? time_on_gpu(stepper, options) : time_on_cpu(stepper, options);
  BenchmarkResult result{.device = engine.device_name(),
                         .iterations = samples.size(),
                         .compute_ms = statistics_of(samples),
                         .state_lengths = stepper.lengths()};
  for (const auto& [name, tensor] : stepper.inputs()) result.input_shapes[name] = tensor.shape();
  return result;
}

}  // namespace castiron
