#include "runtime/addresses.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"

namespace castiron {
namespace {

size_t aligned(int64_t bytes) {
  constexpr int64_t kAbsurd = int64_t{1} << 56;
  return round_up(std::clamp<int64_t>(bytes, 0, kAbsurd), static_cast<int64_t>(kAllocationAlignment));
}

}  // namespace

Addresses::Addresses(const detail::EngineState& engine, const detail::DerivedWeights& weights,
                     const fb::VariantT& variant, const Registers& registers, cuda::Queue* queue,
                     std::byte* random_state)
    : engine_(engine),
      variant_(variant),
      registers_(registers),
      queue_(queue),
      buffers_(variant.buffers.size()),
      starts_(variant.allocations.size()),
      borrowed_(starts_.size()),
      workspaces_(starts_.size()),
      buffers_of_(starts_.size()) {
  for (int buffer = 0; buffer < count_of(variant.buffers); ++buffer)
    buffers_of_[variant.buffers[buffer].allocation()].push_back(buffer);
  for (int index = 0; index < count_of(variant.allocations); ++index) {
    const fb::Allocation& allocation = variant.allocations[index];
    if (allocation.storage() == fb::Storage::Weight) place(index, weights.weight(allocation));
    if (allocation.storage() == fb::Storage::RandomState) place(index, random_state);
  }
  // A run begins with its checks, and then reserves all that the inputs' shapes size.
  for (const auto& step : variant.blocks[0]->steps) {
    const auto* reserve = step->action.AsReserve();
    if (reserve == nullptr && step->action.AsCheck() == nullptr) break;
    if (reserve != nullptr && variant.allocations[reserve->allocation].storage() == fb::Storage::Working &&
        memory_of(reserve->allocation) == engine.memory())
      lendable_.push_back(reserve->allocation);
  }
}

Memory Addresses::memory_of(int allocation) const {
  return variant_.allocations[allocation].place() == fb::Place::Device ? Memory::kDevice : Memory::kHost;
}

void Addresses::place(int allocation, std::byte* start) {
  starts_[allocation] = start;
  for (const int buffer : buffers_of_[allocation])
    buffers_[buffer] = start + registers_[variant_.buffers[buffer].offset()];
}

// Kernels that are still queued may use the memory, and a caller's allocator does not wait for them.
void Addresses::retire(std::shared_ptr<std::byte> outgrown, Memory memory) {
  if (!outgrown || memory == Memory::kHost) return;
  queue_->was_captured() ? retired_.push_back(std::move(outgrown)) : queue_->synchronize();
}

void Addresses::reserve(int allocation) {
  if (borrowed_[allocation] != nullptr) return place(allocation, borrowed_[allocation]);
  Workspace& workspace = workspaces_[allocation];
  if (bytes_of(allocation) > workspace.capacity()) retire(workspace.release(), memory_of(allocation));
  place(allocation, workspace.reserve(engine_.allocator(), bytes_of(allocation), memory_of(allocation)));
}

void Addresses::grow(const fb::GrowT& step) {
  Workspace& workspace = workspaces_[step.allocation];
  const int64_t kept = workspace.capacity();
  if (registers_[step.bytes] <= kept) return;
  const Memory memory = memory_of(step.allocation);
  Workspace larger;
  // Doubling makes the copies cost, in all, no more than the final size.
  larger.reserve(engine_.allocator(), std::max(registers_[step.bytes], 2 * kept), memory);
  if (kept > 0 && memory == Memory::kDevice)
    cuda::copy_async(larger.data(), workspace.data(), kept, queue_->stream());
  if (kept > 0 && memory == Memory::kHost) std::memcpy(larger.data(), workspace.data(), kept);
  retire(std::exchange(workspace, std::move(larger)).release(), memory);
  place(step.allocation, workspace.data());
}

void Addresses::swap(const fb::SwapT& step) {
  std::swap(workspaces_[step.first], workspaces_[step.second]);
  std::byte* const first = starts_[step.first];
  place(step.first, starts_[step.second]);
  place(step.second, first);
}

size_t Addresses::lendable_bytes() const {
  size_t total = kAllocationAlignment;
  for (const int allocation : lendable_) total += aligned(bytes_of(allocation));
  return total;
}

void Addresses::borrow(std::byte* memory, size_t capacity) {
  if (memory != nullptr && capacity < lendable_bytes()) {
    fail_invalid(
        "these shapes need a workspace of {} bytes, but it has {}; give a larger one, or none to use the "
        "context's",
        lendable_bytes(), capacity);
  }
  void* start = memory;
  auto* next = memory != nullptr
                   ? static_cast<std::byte*>(std::align(kAllocationAlignment, 1, start, capacity))
                   : nullptr;
  for (const int allocation : lendable_) {
    borrowed_[allocation] = next;
    if (next != nullptr) next += aligned(bytes_of(allocation));
  }
}

}  // namespace castiron
