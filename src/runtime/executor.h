#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/cuda/segment.h"
#include "runtime/engine_state.h"
#include "runtime/registers.h"
#include "runtime/workspace.h"

namespace castiron {

/// A caller's buffer.
struct External {
  std::byte* data = nullptr;
  size_t capacity = 0;
  Memory memory = Memory::kHost;
};

/// The GPU side of a context.
struct Queue {
  Queue() { *static_cast<int*>(error_slot.get()) = 0; }

  cuda::Stream own_stream;
  cuda::Stream capture_stream;
  cuda::Handle error_slot = cuda::allocate_pinned(sizeof(int));
  void* stream = own_stream.handle();  ///< That of the latest run.
};

/// Whether a step does work of its own, rather than bookkeeping or the control of other steps.
inline bool is_timed(const fb::StepT& step) {
  return !step.kind.empty() && step.action.AsIf() == nullptr && step.action.AsWhile() == nullptr;
}

using StepTimer = std::function<void(const fb::StepT&, double milliseconds, const Registers&)>;

/// Runs one variant for one context.
class Executor {
 public:
  /// `queue` is null on the CPU.
  Executor(const detail::EngineState& engine, const fb::VariantT& variant, Queue* queue);

  /// Says why the variant does not take these input shapes, or prepares for them.
  std::optional<std::string> bind(std::span<const std::vector<int64_t>> shapes) {
    return registers_.bind_inputs(shapes);
  }

  /// An output without data goes to a buffer of the executor's.
  void run(std::span<const External> inputs, std::span<const External> outputs);

  /// Waits for the GPU, and throws if one of its kernels failed a check.
  void synchronize();

  TensorView output(int index) const { return output_views_[index]; }

  /// Makes later runs wait for each segment and each step of the host, and report all that is_timed().
  void time_steps(StepTimer timer);

 private:
  void run_block(int block);
  void run_timed(const fb::StepT& step);
  void run_step(const fb::StepT& step);
  void run_kernel(const fb::CpuKernelT& call, int first_message);
  void run_custom(const fb::CustomT& custom, const fb::StepT& step);
  void read(const fb::ReadT& step, int message);
  void check(const fb::CheckT& step, int message) const;
  void reserve(int allocation);
  void locate(int allocation, std::byte* start);
  void copy(std::byte* target, bool target_on_device, const std::byte* source, bool source_on_device,
            int64_t bytes);
  void finish_output(int index);
  bool is_device_buffer(int buffer) const;
  /// Whether kernels can use the caller's buffer for an allocation as it is.
  bool is_usable(const External& external, int allocation) const;
  [[noreturn]] void fail_with(int message) const;

  const detail::EngineState& engine_;
  const fb::VariantT& variant_;
  Queue* queue_;
  Registers registers_;
  std::vector<Workspace> workspaces_;
  std::vector<std::byte*> starts_;
  std::vector<std::vector<int>> buffers_of_;
  std::vector<std::byte*> addresses_;
  /// By their first step.
  std::unordered_map<const fb::StepT*, cuda::Segment> segments_;
  std::span<const External> outputs_;
  std::vector<std::vector<int64_t>> output_shapes_;
  std::vector<TensorView> output_views_;
  StepTimer timer_;
  // Reused from step to step.
  Workspace scratch_;
  std::vector<std::byte*> call_buffers_;
  std::vector<int64_t> numbers_;
};

}  // namespace castiron
