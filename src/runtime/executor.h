#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/addresses.h"
#include "runtime/cuda/segment.h"
#include "runtime/engine_state.h"
#include "runtime/registers.h"
#include "runtime/state/state.h"
#include "runtime/workspace.h"

namespace castiron {

/// A caller's buffer.
struct External {
  std::byte* data = nullptr;
  size_t capacity = 0;
  Memory memory = Memory::kHost;
};

/// Whether a step does work of its own, rather than bookkeeping or the control of other steps.
inline bool is_timed(const fb::StepT& step) {
  return !step.kind.empty() && step.action.AsIf() == nullptr && step.action.AsWhile() == nullptr;
}

using StepTimer = std::function<void(const fb::StepT&, double milliseconds, const Registers&)>;

/// Runs one variant for one context, on the weights that the engine has when it is made.
class Executor {
 public:
  /// `queue` is null on the CPU. `random_state` is RandomState::data().
  Executor(const detail::EngineState& engine, const fb::VariantT& variant, cuda::Queue* queue,
           std::byte* random_state, State& state);

  /// Says why the variant does not take these input shapes with the state as it is, or prepares for them.
  std::optional<std::string> bind(std::span<const InputShape> shapes);

  /// Inputs that bind() was told are not fed are ignored. An output without data goes to a buffer of the
  /// executor's. State::commit() or undo() must follow.
  void run(std::span<const External> inputs, std::span<const External> outputs,
           const External& workspace = {});
  /// After bind(); see Context::workspace_bytes().
  size_t workspace_bytes() const { return addresses_.lendable_bytes(); }

  /// After bind(); see Context::output_shapes().
  std::vector<std::optional<std::vector<int64_t>>> output_shapes() const;

  /// Waits for the GPU, and throws if one of its kernels failed a check.
  void synchronize();
  /// Whether any of them has a check.
  bool may_fail_later() const { return may_fail_later_; }
  /// Puts back what the last run, which has failed, overwrote in the state.
  void undo();

  TensorView output(int index) const { return output_views_[index]; }

  /// Makes later runs wait for each segment and each step of the host, and report all that is_timed().
  void time_steps(StepTimer timer);

 private:
  void check_can_be_captured() const;
  void run_block(int block);
  void run_timed(const fb::StepT& step);
  void run_step(const fb::StepT& step);
  void run_kernel(const fb::StepT& step);
  void run_custom(const fb::CustomT& custom, const fb::StepT& step);
  void read(const fb::ReadT& step, int message);
  void check(const fb::CheckT& step, int message) const;
  void reserve(int allocation);
  bool claim_output(int index, int64_t bytes);

  void copy(std::byte* target, bool target_on_device, const std::byte* source, bool source_on_device,
            int64_t bytes);
  External default_of(const fb::PortT& input) const;
  void finish_output(int index);
  bool is_device_buffer(int buffer) const;
  /// Whether kernels can use the caller's buffer for an allocation as it is.
  bool is_usable(const External& external, int allocation) const;
  [[noreturn]] void fail_with(int message) const;

  const detail::EngineState& engine_;
  std::shared_ptr<const detail::DerivedWeights> weights_;
  const fb::VariantT& variant_;
  cuda::Queue* queue_;
  State& state_;
  Registers registers_;
  Addresses addresses_;
  /// For each Assign step, the registers that it changes.
  std::unordered_map<const fb::AssignT*, std::vector<int>> dependents_;
  /// By their first step.
  std::unordered_map<const fb::StepT*, cuda::Segment> segments_;
  /// For each allocation, whether any step uses it. An input may serve for its shape alone.
  std::vector<bool> is_used_;
  /// For each output: whether bind() gives its shape.
  std::vector<bool> is_shaped_early_;
  /// A step that needs the host in the middle of a run, if there is one.
  const fb::StepT* host_step_ = nullptr;
  bool may_fail_later_ = false, has_undos_ = false;
  /// Those of the steps that this run has started.
  std::vector<const fb::UndoT*> undos_;
  std::span<const External> outputs_;
  /// The caller's memory that this run's kernels read, and that which each of its outputs goes to.
  std::vector<std::span<const std::byte>> read_, written_;
  std::vector<std::vector<int64_t>> output_shapes_;
  std::vector<TensorView> output_views_;
  StepTimer timer_;
  // Reused from step to step.
  Workspace scratch_;
  std::vector<std::byte*> call_buffers_;
  bool is_odd_iteration_ = false;
  std::vector<int64_t> numbers_;
};

}  // namespace castiron
