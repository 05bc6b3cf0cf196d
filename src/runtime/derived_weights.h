#pragma once

#include <map>
#include <unordered_map>

#include "plan/refitting.h"
#include "runtime/cpu/kernel.h"

namespace castiron::detail {

class EngineState;

/// What a refit replaces in an engine: the sections that recipes give, and the CPU's kernels, which prepare
/// their weights as they load. It is immutable, so a run that holds it is safe from a refit.
class DerivedWeights {
 public:
  /// `before` is null, or holds the weights of `plan_before`. What has not changed is taken from it.
  DerivedWeights(const EngineState& engine, const PlanData& plan, const DerivedWeights* before = nullptr,
                 const PlanData* plan_before = nullptr);
  DerivedWeights(const DerivedWeights&) = delete;
  DerivedWeights& operator=(const DerivedWeights&) = delete;
  ~DerivedWeights();

  /// The address of any weight allocation, derived or not.
  std::byte* weight(const fb::Allocation& allocation) const;
  const cpu::Kernel& kernel(const fb::CpuKernelT& step) const { return *kernels_.at(&step); }

 private:
  struct Range {
    int64_t offset = 0, bytes = 0;
  };

  int64_t lay_out(const PlanData& plan);
  void derive(const std::map<int, Recipe>& changed, const DerivedWeights* before);
  void load_kernels(const PlanData& plan, const std::map<int, Recipe>& changed, const DerivedWeights* before);

  const EngineState& engine_;
  std::optional<int> cuda_device_;
  // Both by section.
  std::map<int, Tensor> on_host_;
  std::map<int, Range> on_device_;
  std::shared_ptr<std::byte> device_memory_;
  std::unordered_map<const fb::CpuKernelT*, std::shared_ptr<const cpu::Kernel>> kernels_;
};

}  // namespace castiron::detail
