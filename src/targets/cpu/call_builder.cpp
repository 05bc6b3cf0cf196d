#include "targets/cpu/call_builder.h"

#include "base/numeric.h"
#include "plan/plan_data.h"

namespace castiron::cpu {

std::vector<fb::ActionUnion> KernelCall::steps(const Dim& /*condition*/, StepWriter& writer) const {
  fb::CpuKernelT step;
  const auto* start = reinterpret_cast<const uint8_t*>(description.data());
  step.description.assign(start, start + description.size());
  for (size_t i = 0; i < buffer_count; ++i) step.buffers.push_back(writer.buffer(static_cast<int>(i)));
  step.parameters = writer.formulas(parameters);
  step.library = library;
  std::vector<fb::ActionUnion> actions(1);
  actions[0].Set(std::move(step));
  return actions;
}

int CallBuilder::add_buffer(castiron::Kernel::Buffer buffer) {
  if (const int* operand = std::get_if<int>(&buffer))
    buffer_of_operand_.emplace(*operand, count_of(buffers_));
  buffers_.push_back(std::move(buffer));
  return count_of(buffers_) - 1;
}

void CallBuilder::add_parameters(std::span<const Dim> dims) {
  for (const Dim& dim : dims) {
    parameter_of_hash_.emplace(dim.hash(), count_of(parameters_));
    parameters_.push_back(dim);
  }
}

int CallBuilder::buffer(int operand) {
  return buffer_of_operand_.contains(operand) ? buffer_of_operand_.at(operand) : add_buffer(operand);
}

int CallBuilder::parameter(const Dim& dim) {
  if (!parameter_of_hash_.contains(dim.hash())) add_parameters({&dim, 1});
  return parameter_of_hash_.at(dim.hash());
}

castiron::Kernel CallBuilder::finish_description(const format::DescriptionT& description) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Description::Pack(builder, &description));
  const auto* bytes = reinterpret_cast<const std::byte*>(builder.GetBufferPointer());
  const auto call = std::make_shared<KernelCall>();
  call->description.assign(bytes, bytes + builder.GetSize());
  call->buffer_count = buffers_.size();
  call->parameters = std::move(parameters_);
  // Only oneDNN has kernels in BF16.
  return {std::move(buffers_), call,
          region_.precision == Precision::kBf16 ? Precision::kFp32 : region_.precision};
}

void CallBuilder::add_image(const ConvRegion& work) {
  const Shape& x = work.x.shape;
  const Shape& before = work.attributes.before;
  add_sizes(ConvSizes<Dim>{x[0], x[1], x[2], work.output_height, work.output_width, before[0], before[1],
                           strided(work.x)});
  add_buffer(work.x.operand);
}

std::unique_ptr<format::Window> window_of(const ConvRegion& work, int axis) {
  return std::make_unique<format::Window>(work.weights.shape[axis + 1].value(), work.attributes.strides[axis],
                                          work.attributes.dilations[axis]);
}

Strided<Dim> strided(const View& view) {
  return {view.offset, {view.strides.at(0), view.strides.at(1), view.strides.at(2), view.strides.at(3)}};
}

}  // namespace castiron::cpu
