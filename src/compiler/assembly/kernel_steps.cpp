#include "compiler/assembly/kernel_steps.h"

#include "base/numeric.h"
#include "base/text.h"
#include "compiler/assembly/workload.h"
#include "targets/cuda/launch.h"

namespace castiron {
namespace {

std::unique_ptr<fb::TensorMapT> stored(const cuda::TensorMap& map, std::span<const int> buffers,
                                       IntProgram& program) {
  auto result = std::make_unique<fb::TensorMapT>();
  result->buffer = buffers[map.buffer];
  result->offset = program(map.offset);
  result->element_type = map.element_type;
  result->extents = program(map.extents);
  result->strides = program(map.strides);
  result->box = map.box;
  result->element_strides = map.element_strides;
  result->swizzle = map.swizzle;
  result->lower_corner = map.lower_corner;
  result->upper_corner = map.upper_corner;
  return result;
}

fb::LaunchT stored(const cuda::Launch& launch, const Dim& condition, std::span<const int> buffers,
                   IntProgram& program, Sections& sections) {
  using Kind = fb::ArgumentKind;
  fb::LaunchT result;
  result.cubin = launch.library.empty() ? sections.add(launch.cubin) : -1;
  result.library = launch.library;
  result.entry = launch.entry;
  result.grid = program(Shape{launch.grid[0] * condition, launch.grid[1], launch.grid[2]});
  result.threads = launch.threads;
  result.shared_bytes = launch.shared_bytes;
  result.dependent = launch.dependent;
  for (const cuda::Argument& argument : launch.arguments) {
    result.arguments.push_back(std::visit(
        Overloaded{
            [&](const cuda::Pointer& each) { return fb::Argument(buffers[each.buffer], Kind::Pointer); },
            [&](const cuda::Int32& each) { return fb::Argument(program(each.value), Kind::Int32); },
            [&](const cuda::Int64& each) { return fb::Argument(program(each.value), Kind::Int64); },
            [&](const cuda::TensorMap& each) {
              result.tensor_maps.push_back(stored(each, buffers, program));
              return fb::Argument(count_of(result.tensor_maps) - 1, Kind::TensorMap);
            },
            [](cuda::ErrorSlot) { return fb::Argument(0, Kind::ErrorSlot); },
            [](cuda::ErrorCode) { return fb::Argument(0, Kind::ErrorCode); },
        },
        argument));
  }
  return result;
}

}  // namespace

std::vector<fb::ActionUnion> to_actions(const Kernel& kernel, const Dim& condition,
                                        std::span<const int> buffers, IntProgram& program,
                                        Sections& sections) {
  std::vector<fb::ActionUnion> actions;
  if (const auto* call = std::get_if<CpuCall>(&kernel.code)) {
    fb::CpuKernelT result;
    const auto* start = reinterpret_cast<const uint8_t*>(call->description.data());
    result.description.assign(start, start + call->description.size());
    result.buffers.assign(buffers.begin(), buffers.end());
    result.parameters = program(call->parameters);
    result.library = call->library;
    actions.push_back(to_action(std::move(result)));
    return actions;
  }
  for (const cuda::Launch& launch : std::get<std::shared_ptr<cuda::Launches>>(kernel.code)->list) {
    actions.push_back(to_action(stored(launch, condition, buffers, program, sections)));
  }
  return actions;
}

std::unique_ptr<fb::WorkT> to_work(const Region& region, const Kernel& kernel, const Dim& condition,
                                   std::span<const int> buffers, IntProgram& program) {
  const Workload workload = workload_of(region);
  auto work = std::make_unique<fb::WorkT>();
  work->precision = name_of(region.precision);
  const auto* call = std::get_if<CpuCall>(&kernel.code);
  if (region.may_round && call != nullptr && !call->library.empty())
    work->precision = name_of(Precision::kBf16);
  std::vector<std::string> tuned;
  for (const Dim& value : workload.size_values) tuned.push_back(std::to_string(value.opt()));
  work->size = fill_placeholders(workload.size_pattern, tuned);
  if (!static_shape(workload.size_values)) {
    work->size_pattern = workload.size_pattern;
    work->size_values = program(workload.size_values);
  }
  work->condition = program(condition);
  work->operations = program(workload.operations);
  work->bytes = program(workload.bytes);
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (const auto* scratch = std::get_if<Kernel::Scratch>(&kernel.buffers[i]))
      work->accesses.emplace_back(buffers[i], program(scratch->bytes), true);
    const int* index = std::get_if<int>(&kernel.buffers[i]);
    if (index == nullptr || region.operands[*index].constant) continue;
    const Operand& operand = region.operands[*index];
    work->accesses.emplace_back(
        buffers[i], program(operand.size * static_cast<int64_t>(size_of(operand.dtype))), operand.written);
  }
  return work;
}

}  // namespace castiron
