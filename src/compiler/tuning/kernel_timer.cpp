#include "compiler/tuning/kernel_timer.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "compiler/tuning/made_up.h"

namespace castiron {

KernelTimer::KernelTimer(const Region& region, const Target& target)
    : device_(*target.tuning_device()),
      spec_{.place = target.place(), .architecture = target.architecture(), .at_opt_shape = true} {
  if (const auto* work = std::get_if<MatMulRegion>(&region.work); work != nullptr && work->result_sums)
    uncompared_ = work->result_sums->operand;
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
    memory = made_up(device_, operand.dtype, size);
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
  Result result{device_.time(context, 1) / device_.repeats()};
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
    if (output.buffer == uncompared_) continue;
    const int64_t size = output.type.shape[0].value();
    Tensor window(output.type.dtype, {std::min(size, kWindow)});
    for (const int64_t first : {int64_t{0}, (size - window.size()) / 2, size - window.size()})
      visit(memory_[output.buffer].get() + first * size_of(window.dtype()), window);
  }
}

}  // namespace castiron
