#include "compiler/tuning/kernel_timer.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "runtime/engine_state.h"

namespace castiron {
namespace {

// On a GPU, launches in a row show what one costs in a network, where it overlaps its neighbours.
constexpr int kLaunchesInRow = 8;

// Floats are small and of both signs. Integers wider than a byte may be indices, so they are 0; bools may be
// masks, so 1.
Tensor made_up(DType dtype, int64_t size) {
  constexpr int64_t kPeriod = 8191;
  std::minstd_rand random(size);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<double> values(std::min(size, kPeriod), dtype == DType::kBool ? 1 : 0);
  if (is_float(dtype)) std::ranges::generate(values, [&] { return uniform(random); });
  if (is_byte(dtype)) std::ranges::generate(values, [&] { return random() % 64; });
  const Tensor period = tensor_of_doubles(values, {std::ssize(values)}, dtype);
  Tensor result(dtype, {size});
  for (size_t done = 0; done < result.byte_size(); done += period.byte_size()) {
    std::memcpy(result.data() + done, period.data(), std::min(period.byte_size(), result.byte_size() - done));
  }
  return result;
}

}  // namespace

KernelTimer::KernelTimer(const Region& region, const Testbed& testbed)
    : testbed_(testbed), scope_(testbed.gpu ? std::optional(testbed.gpu->ordinal) : std::nullopt) {
  spec_ = {.place = testbed.gpu ? fb::Place::Device : fb::Place::Host,
           .architecture = testbed.gpu ? "sm_" + std::to_string(testbed.gpu->capability)
                                       : std::string(detail::host_architecture()),
           .at_opt_shape = true};
  Region own = region;
  for (Operand& operand : own.operands) {
    operand.buffer = count_of(schedule_.buffers);
    const int64_t size = operand.size.opt();
    schedule_.buffers.push_back({operand.dtype, size, operand.constant});
    Data& data = data_.emplace_back();
    if (operand.constant) continue;
    (operand.written ? schedule_.main.outputs : schedule_.inputs)
        .push_back({operand.buffer, {operand.dtype, {size}}});
    (operand.written ? spec_.outputs : spec_.inputs).push_back({std::to_string(operand.buffer)});
    data.host = made_up(operand.dtype, size);
    if (testbed.gpu) data.device.emplace(data.host.byte_size()).upload(bytes_of(data.host));
  }
  schedule_.main.steps.assign(testbed.gpu ? kLaunchesInRow : 1, Step{std::move(own)});
}

Plan KernelTimer::make_plan(const Kernel& kernel) const {
  ChosenKernels kernels;
  for (const Step& step : schedule_.main.steps) kernels[&std::get<Region>(step.work)] = {{"", kernel}};
  auto plan = std::make_shared<detail::PlanData>();
  Sections sections(plan->sections);
  plan->metadata.variants.push_back(assemble(schedule_, kernels, spec_, sections));
  return Plan(std::move(plan));
}

KernelTimer::Result KernelTimer::run(const Kernel& kernel) {
  const std::string device = testbed_.gpu ? "cuda:" + std::to_string(testbed_.gpu->ordinal) : "cpu";
  Context context(Engine(make_plan(kernel), {.device = device, .threads = testbed_.threads}));
  const Memory memory = testbed_.gpu ? Memory::kDevice : Memory::kHost;
  const auto address = [&](Data& data) { return data.device ? data.device->data() : data.host.data(); };
  for (const Dense& input : schedule_.inputs) {
    Data& data = data_[input.buffer];
    context.set_input(std::to_string(input.buffer),
                      {data.host.dtype(), data.host.shape(), address(data), memory});
  }
  for (const Dense& output : schedule_.main.outputs) {
    Data& data = data_[output.buffer];
    context.set_output(std::to_string(output.buffer), address(data), data.host.byte_size(), memory);
  }
  poison();
  const double milliseconds = time(context);
  return {milliseconds, sample()};
}

double KernelTimer::time(Context& context) const {
  constexpr int kRounds = 5;
  constexpr double kEnoughMilliseconds = 20;
  std::vector<double> times;
  if (testbed_.gpu) {
    const cuda::Stream stream;
    const std::vector<cuda::Event> events(kRounds + 1);
    for (int warm_up = 0; warm_up < 3; ++warm_up) context.enqueue(stream.handle());
    events[0].record(stream.handle());
    for (int round = 1; round <= kRounds; ++round) {
      context.enqueue(stream.handle());
      events[round].record(stream.handle());
    }
    context.synchronize();
    for (int round = 1; round <= kRounds; ++round)
      times.push_back(events[round].milliseconds_since(events[round - 1]) / kLaunchesInRow);
  } else {
    context.enqueue();
    double spent = 0;
    while (times.size() < 2 || (times.size() < kRounds && spent < kEnoughMilliseconds)) {
      const auto start = std::chrono::steady_clock::now();
      context.enqueue();
      times.push_back(
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
      spent += times.back();
    }
  }
  return std::ranges::min(times);
}

// The start, middle and end of each output, where the first tile, a typical one and the ragged last one lie.
void KernelTimer::for_each_window(const std::function<void(Data&, std::span<std::byte>)>& visit) {
  constexpr int64_t kWindow = 16384;
  for (const Dense& output : schedule_.main.outputs) {
    Data& data = data_[output.buffer];
    const int64_t count = std::min(data.host.size(), kWindow);
    const size_t width = size_of(data.host.dtype());
    for (const int64_t first : {int64_t{0}, (data.host.size() - count) / 2, data.host.size() - count}) {
      visit(data, {data.host.data() + first * width, count * width});
    }
  }
}

void KernelTimer::poison() {
  for_each_window([](Data& data, std::span<std::byte> window) {
    std::ranges::fill(window, std::byte{0x01});
    if (data.device) data.device->upload(window, window.data() - data.host.data());
  });
}

std::vector<float> KernelTimer::sample() {
  std::vector<float> values;
  for_each_window([&](Data& data, std::span<std::byte> window) {
    if (data.device) data.device->download(window, window.data() - data.host.data());
    const size_t count = window.size() / size_of(data.host.dtype());
    values.resize(values.size() + count);
    convert_elements(window.data(), data.host.dtype(), values.data() + values.size() - count, DType::kF32,
                     static_cast<int64_t>(count));
  });
  return values;
}

}  // namespace castiron
