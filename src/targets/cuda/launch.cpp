#include "targets/cuda/launch.h"

#include "base/numeric.h"
#include "plan/plan_data.h"

namespace castiron::cuda {
namespace {

std::unique_ptr<fb::TensorMapT> stored(const TensorMap& map, StepWriter& writer) {
  auto result = std::make_unique<fb::TensorMapT>();
  result->buffer = writer.buffer(map.buffer);
  result->offset = writer.formula(map.offset);
  result->element_type = map.element_type;
  result->extents = writer.formulas(map.extents);
  result->strides = writer.formulas(map.strides);
  result->box = map.box;
  result->element_strides = map.element_strides;
  result->swizzle = map.swizzle;
  result->lower_corner = map.lower_corner;
  result->upper_corner = map.upper_corner;
  return result;
}

// Where the condition is 0 the grid is empty, and the runtime skips the launch.
fb::LaunchT stored(const Launch& launch, const Dim& condition, StepWriter& writer) {
  using Kind = fb::ArgumentKind;
  fb::LaunchT result;
  result.cubin = launch.library.empty() ? writer.section(launch.cubin) : -1;
  result.library = launch.library;
  result.entry = launch.entry;
  result.grid = writer.formulas(Shape{launch.grid[0] * condition, launch.grid[1], launch.grid[2]});
  result.threads = launch.threads;
  result.shared_bytes = launch.shared_bytes;
  result.dependent = launch.dependent;
  for (const Argument& argument : launch.arguments) {
    result.arguments.push_back(std::visit(
        Overloaded{
            [&](const Pointer& each) { return fb::Argument(writer.buffer(each.buffer), Kind::Pointer); },
            [&](const Int32& each) { return fb::Argument(writer.formula(each.value), Kind::Int32); },
            [&](const Int64& each) { return fb::Argument(writer.formula(each.value), Kind::Int64); },
            [&](const TensorMap& each) {
              result.tensor_maps.push_back(stored(each, writer));
              return fb::Argument(count_of(result.tensor_maps) - 1, Kind::TensorMap);
            },
            [](ErrorSlot) { return fb::Argument(0, Kind::ErrorSlot); },
            [](ErrorCode) { return fb::Argument(0, Kind::ErrorCode); },
            [](Overlap) { return fb::Argument(0, Kind::Overlap); },
            [&](Direction) {
              return fb::Argument(writer.formula(writer.goes_backwards() ? 1 : 0), Kind::Int32);
            },
        },
        argument));
  }
  return result;
}

}  // namespace

std::vector<fb::ActionUnion> Launches::steps(const Dim& condition, StepWriter& writer) const {
  std::vector<fb::ActionUnion> actions;
  for (const Launch& launch : list) actions.emplace_back().Set(stored(launch, condition, writer));
  return actions;
}

}  // namespace castiron::cuda
