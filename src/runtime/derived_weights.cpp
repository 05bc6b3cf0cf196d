#include "runtime/derived_weights.h"

#include <algorithm>
#include <set>

#include "base/numeric.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "runtime/cuda/device.h"
#include "runtime/engine_state.h"
#include "runtime/workspace.h"

namespace castiron::detail {

DerivedWeights::DerivedWeights(const EngineState& engine, const PlanData& plan, const DerivedWeights* before,
                               const PlanData* plan_before)
    : engine_(engine), cuda_device_(engine.cuda_device()) {
  const std::map<int, Recipe> changed = changed_recipes(plan, plan_before);
  if (const int64_t bytes = lay_out(plan); bytes > 0)
    device_memory_ = allocate(engine.allocator(), bytes, Memory::kDevice);
  derive(changed, before);
  load_kernels(plan, changed, before);
}

DerivedWeights::~DerivedWeights() {
  const cuda::ReleaseScope scope(cuda_device_);
  device_memory_.reset();
}

int64_t DerivedWeights::lay_out(const PlanData& plan) {
  if (!plan.metadata.refitting) return 0;
  std::set<int> derived;
  for (const fb::Derived& each : plan.metadata.refitting->derived) derived.insert(each.section());
  int64_t total = 0;
  for (const fb::VariantT* variant : engine_.variants()) {
    for (const fb::Allocation& allocation : variant->allocations) {
      const int section = allocation.index();
      if (allocation.storage() != fb::Storage::Weight || !derived.contains(section)) continue;
      if (allocation.place() == fb::Place::Host) {
        on_host_.try_emplace(section);
      } else if (on_device_.try_emplace(section, Range{total, section_bytes(plan, section)}).second) {
        total += round_up(on_device_.at(section).bytes, static_cast<int64_t>(kAllocationAlignment));
      }
    }
  }
  return total;
}

void DerivedWeights::derive(const std::map<int, Recipe>& changed, const DerivedWeights* before) {
  std::vector<int> sections;
  for (const auto& [section, recipe] : changed) {
    if (on_host_.contains(section) || on_device_.contains(section)) sections.push_back(section);
  }
  std::ranges::sort(sections, std::greater(), [&](int section) { return changed.at(section).size(); });
  // A stream of its own keeps the copies apart from the runs that are under way.
  std::optional<cuda::Stream> stream;
  if (device_memory_) stream.emplace();
  run_in_parallel(sections.size(), [&](size_t i) {
    const Tensor values = changed.at(sections[i]).evaluate();
    if (on_host_.contains(sections[i])) on_host_.at(sections[i]) = values;
    if (!on_device_.contains(sections[i])) return;
    const cuda::DeviceScope scope(cuda_device_);
    const cuda::RelaxedCaptureScope relaxed;
    cuda::copy_async(device_memory_.get() + on_device_.at(sections[i]).offset, values.data(),
                     values.byte_size(), stream->handle());
    stream->synchronize();
  });
  for (auto& [section, values] : on_host_) {
    if (!changed.contains(section)) values = before->on_host_.at(section);
  }
  for (const auto& [section, range] : on_device_) {
    if (changed.contains(section)) continue;
    cuda::copy_async(device_memory_.get() + range.offset, before->device_memory_.get() + range.offset,
                     range.bytes, stream->handle());
  }
  if (stream) stream->synchronize();
}

void DerivedWeights::load_kernels(const PlanData& plan, const std::map<int, Recipe>& changed,
                                  const DerivedWeights* before) {
  const auto load = [&](const fb::VariantT& variant, const fb::CpuKernelT& call) {
    std::vector<std::span<const std::byte>> constants;
    bool is_new = before == nullptr;
    for (const int buffer : call.buffers) {
      const fb::Allocation& allocation = variant.allocations[variant.buffers[buffer].allocation()];
      const int section = allocation.index();
      const bool is_weight = allocation.storage() == fb::Storage::Weight;
      constants.push_back(
          is_weight ? bytes_of(on_host_.contains(section) ? on_host_.at(section) : plan.sections[section])
                    : std::span<const std::byte>());
      is_new = is_new || (is_weight && changed.contains(section));
    }
    kernels_[&call] = is_new ? cpu::load_kernel(std::as_bytes(std::span(call.description)), constants,
                                                call.parameters.size())
                             : before->kernels_.at(&call);
  };
  for (const fb::VariantT* variant : engine_.variants()) {
    for (const auto& block : variant->blocks) {
      for (const auto& step : block->steps) {
        if (const auto* call = step->action.AsCpuKernel()) load(*variant, *call);
      }
    }
  }
}

std::byte* DerivedWeights::weight(const fb::Allocation& allocation) const {
  const int section = allocation.index();
  if (allocation.place() == fb::Place::Device && on_device_.contains(section))
    return device_memory_.get() + on_device_.at(section).offset;
  if (allocation.place() == fb::Place::Host && on_host_.contains(section))
    return const_cast<std::byte*>(on_host_.at(section).data());
  return engine_.weight(allocation);
}

}  // namespace castiron::detail
