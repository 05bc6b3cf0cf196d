#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/queue.h"
#include "runtime/engine_state.h"
#include "runtime/registers.h"
#include "runtime/workspace.h"

namespace castiron {

/// Where the allocations and buffers of one variant lie in one context, and the memory that it owns for them.
class Addresses {
 public:
  /// `queue` is null on the CPU. `random_state` is RandomState::data().
  Addresses(const detail::EngineState& engine, const detail::DerivedWeights& weights,
            const fb::VariantT& variant, const Registers& registers, cuda::Queue* queue,
            std::byte* random_state);

  std::span<std::byte* const> of_buffers() const { return buffers_; }
  std::byte* of_buffer(int buffer) const { return buffers_[buffer]; }
  std::byte* of_allocation(int allocation) const { return starts_[allocation]; }

  /// Puts an allocation in someone else's memory.
  void place(int allocation, std::byte* start);
  /// These three are the steps of the same names.
  void reserve(int allocation);
  void grow(const fb::GrowT& step);
  void swap(const fb::SwapT& step);

  /// How much of the working memory that the current input shapes need can be lent by the caller: that on the
  /// engine's device whose size is known before any kernel runs.
  size_t lendable_bytes() const;
  /// Makes the coming run use that memory for it; or, if `memory` is null, the context's own.
  void borrow(std::byte* memory, size_t capacity);

 private:
  Memory memory_of(int allocation) const;
  int64_t bytes_of(int allocation) const { return registers_[variant_.allocations[allocation].bytes()]; }
  void retire(std::shared_ptr<std::byte> outgrown, Memory memory);

  const detail::EngineState& engine_;
  const fb::VariantT& variant_;
  const Registers& registers_;
  cuda::Queue* queue_;
  std::vector<std::byte*> buffers_;
  // For each allocation.
  std::vector<std::byte*> starts_, borrowed_;
  std::vector<Workspace> workspaces_;
  std::vector<std::vector<int>> buffers_of_;
  std::vector<int> lendable_;
  /// Outgrown memory whose addresses a CUDA graph of the caller's may hold.
  std::vector<std::shared_ptr<std::byte>> retired_;
};

}  // namespace castiron
