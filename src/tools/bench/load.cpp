#include "tools/bench/load.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <future>

#include "base/tensor_ops.h"
#include "runtime/cuda/device.h"
#include "tools/bench/stepper.h"
#include "tools/files/fed_states.h"

namespace castiron {
namespace {

using Clock = std::chrono::steady_clock;
using Queries = std::vector<Query>;

constexpr size_t kMostQueries = 1'000'000;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Calls `round()` for `seconds`, and at least `fewest` times.
template <class Round>
void repeat(Clock::time_point start, double seconds, size_t fewest, Round round) {
  for (size_t i = 0; i < fewest || (i < kMostQueries && milliseconds_since(start) < 1000 * seconds); ++i)
    round();
}

Queries run_on_cpu(std::deque<Stepper>& steppers, double seconds, size_t fewest) {
  const Clock::time_point origin = Clock::now();
  const auto serve = [&](Stepper& stepper) {
    Queries queries;
    repeat(origin, seconds, fewest, [&] {
      stepper.prepare();
      const double start = milliseconds_since(origin);
      stepper.context().enqueue();
      stepper.context().synchronize();
      const Period compute{start, milliseconds_since(origin) - start};
      queries.push_back({{start}, {start}, compute, {compute.end()}});
    });
    return queries;
  };
  std::vector<std::future<Queries>> threads;
  for (Stepper& stepper : steppers)
    threads.push_back(std::async(std::launch::async, serve, std::ref(stepper)));
  Queries all;
  for (std::future<Queries>& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(all));
  return all;
}

Queries load_cpu(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& timing,
                 const LoadOptions& options) {
  std::deque<Stepper> steppers;
  for (int i = 0; i < options.streams; ++i) {
    Stepper& stepper = steppers.emplace_back(engine, inputs);
    for (const auto& [name, tensor] : stepper.inputs())
      stepper.context().set_input(name, {tensor.dtype(), tensor.shape(), tensor.data(), Memory::kHost});
  }
  run_on_cpu(steppers, timing.warm_up_seconds, 1);
  return run_on_cpu(steppers, timing.duration_seconds, options.fewest_queries);
}

/// The start of the timed period, on both clocks.
struct Origin {
  cuda::Event device;
  Clock::time_point host = Clock::now();
};

/// One context, with a stream each for uploads, kernels and downloads.
class GpuLane {
 public:
  GpuLane(const Engine& engine, const NamedTensors& inputs, const NamedTensors& outputs, bool transfers)
      : transfers_(transfers), stepper_(engine, inputs) {
    for (Slot& slot : slots_) {
      for (const auto& [name, tensor] : stepper_.inputs()) slot.inputs.emplace_back(name, tensor);
      for (const auto& [name, tensor] : outputs) slot.outputs.emplace_back(name, tensor);
    }
  }

  /// Starts an inference, after it has collected the one that last used the same buffers.
  void start(const Origin& origin, Queries& queries) {
    Slot& slot = slots_.at(next_++ % slots_.size());
    collect(slot, origin, queries);
    stepper_.prepare();
    const double begin = milliseconds_since(origin.host);
    if (transfers_) {
      slot.upload.around(upload_, [&] {
        for (const Array& input : slot.inputs)
          cuda::copy_async(input.device.data(), input.pinned.get(), input.like.byte_size(), upload_.handle());
      });
      slot.upload.end.hold_up(compute_.handle());
    }
    for (const Array& input : slot.inputs)
      context_.set_input(input.name,
                         {input.like.dtype(), input.like.shape(), input.device.data(), Memory::kDevice});
    for (const Array& output : slot.outputs)
      context_.set_output(output.name, output.device.data(), output.like.byte_size(), Memory::kDevice);
    slot.compute.around(compute_, [&] { context_.enqueue(compute_.handle()); });
    if (transfers_) {
      slot.compute.end.hold_up(download_.handle());
      slot.download.around(download_, [&] {
        for (const Array& output : slot.outputs)
          cuda::copy_async(output.pinned.get(), output.device.data(), output.like.byte_size(),
                           download_.handle());
      });
    }
    slot.in_flight = Period{begin, milliseconds_since(origin.host) - begin};
  }

  void finish(const Origin& origin, Queries& queries) {
    for (Slot& slot : slots_) collect(slot, origin, queries);
    context_.synchronize();
  }

 private:
  struct Array {
    Array(std::string own_name, const Tensor& tensor)
        : name(std::move(own_name)),
          like(tensor),
          device(tensor.byte_size()),
          pinned(cuda::allocate_pinned(std::max<size_t>(tensor.byte_size(), 1))) {
      device.upload(bytes_of(tensor));
      std::ranges::copy(bytes_of(tensor), static_cast<std::byte*>(pinned.get()));
    }

    std::string name;
    Tensor like;
    cuda::Buffer device;
    cuda::Handle pinned;
  };

  struct Timer {
    cuda::Event start, end;

    template <class Work>
    void around(const cuda::Stream& stream, Work work) const {
      start.record(stream.handle());
      work();
      end.record(stream.handle());
    }
    Period read(const Origin& origin) const {
      const double length = end.milliseconds_since(start);
      return {start.milliseconds_since(origin.device), length};
    }
  };

  struct Slot {
    std::deque<Array> inputs, outputs;
    Timer upload, compute, download;
    std::optional<Period> in_flight;
  };

  void collect(Slot& slot, const Origin& origin, Queries& queries) const {
    if (!slot.in_flight) return;
    const Period compute = slot.compute.read(origin);
    queries.push_back({*slot.in_flight, transfers_ ? slot.upload.read(origin) : Period{compute.start},
                       compute, transfers_ ? slot.download.read(origin) : Period{compute.end()}});
    slot.in_flight.reset();
  }

  bool transfers_;
  cuda::Stream upload_, compute_, download_;
  std::array<Slot, 2> slots_;
  size_t next_ = 0;
  Stepper stepper_;
  Context& context_ = stepper_.context();
};

Queries load_gpu(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& timing,
                 const LoadOptions& options) {
  const cuda::DeviceScope scope(engine.cuda_device());
  const NamedTensors outputs = run_once(engine, inputs);
  const cuda::Stream idle;
  std::deque<GpuLane> lanes;
  for (int i = 0; i < options.streams; ++i) lanes.emplace_back(engine, inputs, outputs, options.transfers);
  const auto run = [&](double seconds, size_t fewest) {
    const Origin origin;
    origin.device.record(idle.handle());
    idle.synchronize();
    Queries queries;
    repeat(origin.host, seconds, fewest, [&] {
      for (GpuLane& lane : lanes) lane.start(origin, queries);
    });
    for (GpuLane& lane : lanes) lane.finish(origin, queries);
    return queries;
  };
  // Each of the two sets of buffers has its graph from its second run on.
  constexpr size_t kFewestWarmUps = 6;
  run(timing.warm_up_seconds, kFewestWarmUps);
  return run(timing.duration_seconds, options.fewest_queries);
}

}  // namespace

double LoadResult::wall_ms() const {
  double end = 0;
  for (const Query& query : queries) end = std::max(end, query.download.end());
  return end - queries.front().upload.start;
}

std::vector<double> LoadResult::lengths(Period Query::* phase) const {
  std::vector<double> values;
  for (const Query& query : queries) values.push_back((query.*phase).length);
  return values;
}

std::vector<double> LoadResult::latencies() const {
  std::vector<double> values;
  for (const Query& query : queries) values.push_back(query.latency());
  return values;
}

LoadResult run_load(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& timing,
                    const LoadOptions& options) {
  LoadResult result{options, (engine.cuda_device() ? load_gpu : load_cpu)(engine, inputs, timing, options)};
  result.options.transfers = options.transfers && engine.cuda_device();
  std::ranges::sort(result.queries, {}, [](const Query& query) { return query.upload.start; });
  return result;
}

}  // namespace castiron
