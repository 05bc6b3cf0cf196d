#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "plan/plan_data.h"
#include "runtime/cuda/module.h"
#include "runtime/derived_weights.h"
#include "runtime/plugins.h"

namespace castiron::detail {

/// The variants of a plan that fit one device, with their weights and kernels loaded.
class EngineState {
 public:
  EngineState(const Plan& plan, const EngineOptions& options);
  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState();

  /// One for each range of shapes.
  const std::vector<const fb::VariantT*>& variants() const { return variants_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& all_inputs() const { return all_inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  const std::vector<StateInfo>& states() const { return states_; }
  std::optional<int> cuda_device() const { return cuda_device_; }
  const std::string& device_name() const { return device_name_; }

  const std::string& choice() const { return choice_; }
  std::optional<uint64_t> seed() const { return seed_; }
  const Allocator& allocator() const { return allocator_; }
  /// Where its kernels work.
  Memory memory() const { return cuda_device_ ? Memory::kDevice : Memory::kHost; }
  /// 0, 1, 2, ...
  uint64_t next_context_number() const { return contexts_++; }

  /// How many times the weights have changed. It rises after weights() does.
  uint64_t generation() const { return generation_; }
  std::shared_ptr<const DerivedWeights> weights() const;
  /// See Engine. A null `lora` keeps the present one.
  void refit(const WeightMap& weights, const Lora* lora);
  Plan plan() const;

  /// The address of a weight allocation that is not derived.
  std::byte* weight(const fb::Allocation& allocation) const;
  /// The driver's function, or a cuda::LibraryFunction.
  void* function(const fb::LaunchT& launch) const {
    return launch.library.empty() ? modules_.at(launch.cubin).function() : libraries_.at(launch.library);
  }
  const castiron_operator& custom_operator(const fb::CustomT& step) const {
    return *operators_.at(step.name);
  }
  cpu::ThreadPool* thread_pool() const { return pool_.get(); }

 private:
  void choose_part(const PlanData& plan, const std::string& device);
  void load_part(const PlanData& plan, const std::string& architecture);
  void load_weights(const std::vector<Tensor>& sections);
  void load_step(const fb::StepT& step, const std::vector<Tensor>& sections);
  void unload();

  // Only what runs is kept of the plan, so the host's copy of a GPU's weights goes with the caller's Plan.
  std::list<fb::VariantT> own_variants_;
  std::map<int, Tensor> host_weights_;
  std::vector<const fb::VariantT*> variants_;
  std::vector<TensorInfo> inputs_, all_inputs_, outputs_;
  std::vector<StateInfo> states_;
  std::optional<int> cuda_device_;
  std::string device_name_ = "cpu";
  std::string choice_;
  std::optional<uint64_t> seed_;
  Allocator allocator_;
  mutable std::atomic<uint64_t> contexts_ = 0;
  std::shared_ptr<std::byte> device_weights_;
  std::map<int, size_t> device_offsets_;
  std::map<int, cuda::Module> modules_;
  std::map<std::string, void*> libraries_;
  PluginOperators operators_;
  bool has_cpu_kernels_ = false;
  std::shared_ptr<cpu::ThreadPool> pool_;

  struct Refits {
    /// Without the LoRA, and with it.
    Plan own, merged;
    Lora lora;
    /// One is held throughout a refit, and guards the above. The other guards `weights_`.
    std::mutex working, switching;
  };
  /// Null unless the plan is refittable.
  std::unique_ptr<Refits> refits_;
  std::shared_ptr<const DerivedWeights> weights_;
  std::atomic<uint64_t> generation_ = 0;
};

/// The architecture that CPU variants built here name. They hold no machine code, so they run on any other
/// too.
std::string_view host_architecture();

}  // namespace castiron::detail
