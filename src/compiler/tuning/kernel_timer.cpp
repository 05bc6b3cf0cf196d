#include "compiler/tuning/kernel_timer.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/dtype.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

// Floats are small and of both signs. Integers wider than a byte may be indices, so they are 0; bools may be
// masks, so 1.
Tensor made_up(DType dtype, int64_t size) {
  constexpr int64_t kPeriod = 8191;
  std::minstd_rand random(size);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<double> values(std::min(size, kPeriod), dtype == DType::kBool ? 1 : 0);
  if (is_float(dtype)) std::ranges::generate(values, [&] { return uniform(random); });
  if (is_8_bit_integer(dtype)) std::ranges::generate(values, [&] { return random() % 64; });
  const Tensor period = tensor_of_doubles(values, {std::ssize(values)}, dtype);
  Tensor result(dtype, {size});
  for (size_t done = 0; done < result.byte_size(); done += period.byte_size()) {
    std::memcpy(result.data() + done, period.data(), std::min(period.byte_size(), result.byte_size() - done));
  }
  return result;
}

}  // namespace

KernelTimer::KernelTimer(const Region& region, const Target& target)
    : device_(*target.tuning_device()),
      spec_{.place = target.place(), .architecture = target.architecture(), .at_opt_shape = true} {
  Region own = region;
  for (Operand& operand : own.operands) {
    operand.buffer = count_of(schedule_.buffers);
    const int64_t size = operand.size.opt();
    schedule_.buffers.push_back({operand.dtype, size, operand.constant});
    std::shared_ptr<std::byte>& memory = memory_.emplace_back();
    if (operand.constant) continue;
    (operand.written ? schedule_.main.outputs : schedule_.inputs)
        .push_back({operand.buffer, {operand.dtype, {size}}});
    (operand.written ? spec_.outputs : spec_.inputs).push_back({std::to_string(operand.buffer)});
    const Tensor data = made_up(operand.dtype, size);
    memory = device_.allocate(data.byte_size());
    device_.copy(memory.get(), data.data(), data.byte_size());
  }
  schedule_.main.steps.assign(device_.repeats(), Step{std::move(own)});
}

Plan KernelTimer::make_plan(const Kernel& kernel) const {
  ChosenKernels kernels;
  for (const Step& step : schedule_.main.steps) kernels[&std::get<Region>(step.work)] = {{"", kernel}};
  auto plan = std::make_shared<detail::PlanData>();
  Sections sections(plan->sections);
  plan->metadata.variants.push_back(assemble(schedule_, kernels, spec_, sections));
  return Plan(std::move(plan));
}

KernelTimer::Result KernelTimer::run(const Kernel& kernel) const {
  Context context(Engine(make_plan(kernel), device_.engine_options()));
  for (const Dense& input : schedule_.inputs) {
    const std::vector<int64_t> shape = static_shape(input.type.shape).value();
    context.set_input(std::to_string(input.buffer),
                      {input.type.dtype, shape, memory_[input.buffer].get(), device_.memory()});
  }
  for (const Dense& output : schedule_.main.outputs) {
    context.set_output(std::to_string(output.buffer), memory_[output.buffer].get(),
                       schedule_.buffers[output.buffer].bytes().value(), device_.memory());
  }
  // An element that this kernel fails to write must differ from what the last one wrote.
  for_each_window([&](std::byte* start, Tensor& window) {
    std::fill_n(window.data(), window.byte_size(), std::byte{0x01});
    device_.copy(start, window.data(), window.byte_size());
  });
  Result result{device_.time(context) / device_.repeats()};
  for_each_window([&](std::byte* start, Tensor& window) {
    device_.copy(window.data(), start, window.byte_size());
    const Tensor floats = converted(window, DType::kF32);
    result.sample.insert(result.sample.end(), floats.values<float>().begin(), floats.values<float>().end());
  });
  return result;
}

// The start, middle and end of each output, where the first tile, a typical one and the ragged last one lie.
void KernelTimer::for_each_window(const std::function<void(std::byte*, Tensor&)>& visit) const {
  constexpr int64_t kWindow = 16384;
  for (const Dense& output : schedule_.main.outputs) {
    const int64_t size = output.type.shape[0].value();
    Tensor window(output.type.dtype, {std::min(size, kWindow)});
    for (const int64_t first : {int64_t{0}, (size - window.size()) / 2, size - window.size()})
      visit(memory_[output.buffer].get() + first * size_of(window.dtype()), window);
  }
}

}  // namespace castiron
