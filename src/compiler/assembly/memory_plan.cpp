#include "compiler/assembly/memory_plan.h"

#include <algorithm>

#include "base/numeric.h"

namespace castiron {

void MemoryPlan::add_input_symbols(const Shape& shape) {
  for (const Dim& extent : shape) {
    for (const Dim& symbol : extent.symbols()) input_symbols_.insert(symbol.symbol()->id);
  }
}

bool MemoryPlan::is_late(const Dim& dim) const {
  return std::ranges::any_of(
      dim.symbols(), [&](const Dim& symbol) { return !input_symbols_.contains(symbol.symbol()->id); });
}

int MemoryPlan::add_allocation(int bytes, fb::Place place, fb::Storage storage, int index) {
  variant_.allocations.emplace_back(bytes, index, storage, place);
  return count_of(variant_.allocations) - 1;
}

int MemoryPlan::add_working(const Dim& bytes, fb::Place place, int stage) {
  working_.emplace(count_of(variant_.buffers),
                   Working{{bytes, position_, position_}, place, is_late(bytes) ? stage : 0});
  variant_.buffers.emplace_back();
  return count_of(variant_.buffers) - 1;
}

int MemoryPlan::add_weight(const Weight& weight, fb::Place place) {
  const Tensor content = weight.current_elements();
  const std::string& name = weight.name();
  const int section =
      weight.is_refittable() ? sections_.add(content, weight.recipe()) : sections_.add(content);
  const auto [entry, added] = weights_.try_emplace({section, place}, 0);
  if (!added) return entry->second;
  entry->second =
      add_separate(static_cast<int64_t>(content.byte_size()), place, fb::Storage::Weight, section);
  if (!name.empty()) {
    fb::WeightNameT& named = *variant_.weights.emplace_back(std::make_unique<fb::WeightNameT>());
    named.allocation = allocation_of(entry->second);
    named.name = name;
  }
  return entry->second;
}

int MemoryPlan::add_separate(const Dim& bytes, fb::Place place, fb::Storage storage, int index) {
  const int allocation = add_allocation(program_(bytes), place, storage, index);
  variant_.buffers.emplace_back(allocation, program_(0));
  if (storage == fb::Storage::Working) variant_.arena_bytes += std::max<int64_t>(bytes.opt(), 0);
  return count_of(variant_.buffers) - 1;
}

void MemoryPlan::touch(int buffer) {
  if (const auto found = working_.find(buffer); found != working_.end())
    found->second.lifetime.last = position_;
}

void MemoryPlan::close_loop(int start) {
  for (auto& [buffer, working] : working_) {
    if (working.lifetime.first < start && working.lifetime.last >= start) working.lifetime.last = position_;
  }
}

std::vector<std::pair<int, int>> MemoryPlan::finish() {
  std::map<std::pair<int, fb::Place>, std::vector<int>> arenas;
  for (const auto& [buffer, working] : working_) arenas[{working.stage, working.place}].push_back(buffer);
  std::vector<std::pair<int, int>> reservations;
  for (const auto& [key, buffers] : arenas) {
    std::vector<Lifetime> lifetimes;
    for (const int buffer : buffers) lifetimes.push_back(working_.at(buffer).lifetime);
    const ArenaLayout layout = lay_out_arena(lifetimes, program_);
    const int allocation = add_allocation(layout.bytes, key.second, fb::Storage::Working, 0);
    for (size_t i = 0; i < buffers.size(); ++i)
      variant_.buffers[buffers[i]] = fb::Buffer(allocation, layout.offsets[i]);
    variant_.arena_bytes += layout.opt_bytes;
    reservations.emplace_back(key.first, allocation);
  }
  return reservations;
}

}  // namespace castiron
