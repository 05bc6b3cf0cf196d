#include "compiler/assembly/arena.h"

#include <algorithm>
#include <numeric>

#include "base/numeric.h"

namespace castiron {

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers, IntProgram& program) {
  constexpr int64_t kAlignment = 256;
  struct Slot {
    int64_t opt_bytes = 0;
    int64_t fixed = 0;
    std::vector<Dim> varying;
  };
  std::vector<int> by_start(buffers.size());
  std::iota(by_start.begin(), by_start.end(), 0);
  std::ranges::stable_sort(by_start, {},
                           [&](int i) { return std::pair(buffers[i].first, -buffers[i].bytes.opt()); });

  std::vector<Slot> slots;
  std::vector<int> slot_of(buffers.size());
  std::multimap<int, int> busy_until;
  std::multimap<int64_t, int> free_by_size;
  for (const int i : by_start) {
    const Lifetime& buffer = buffers[i];
    for (; !busy_until.empty() && busy_until.begin()->first < buffer.first;
         busy_until.erase(busy_until.begin())) {
      free_by_size.emplace(slots[busy_until.begin()->second].opt_bytes, busy_until.begin()->second);
    }
    // The tightest free slot, or else the largest, which then grows the least.
    auto best = free_by_size.lower_bound(buffer.bytes.opt());
    if (best == free_by_size.end() && !free_by_size.empty()) --best;
    if (best == free_by_size.end()) {
      slot_of[i] = count_of(slots);
      slots.emplace_back();
    } else {
      slot_of[i] = best->second;
      free_by_size.erase(best);
    }
    Slot& slot = slots[slot_of[i]];
    const Dim aligned = ceil_div(buffer.bytes, kAlignment) * kAlignment;
    slot.opt_bytes = std::max(slot.opt_bytes, aligned.opt());
    if (aligned.is_constant()) slot.fixed = std::max(slot.fixed, aligned.value());
    if (!aligned.is_constant() && !contains(slot.varying, aligned)) slot.varying.push_back(aligned);
    busy_until.emplace(buffer.last, slot_of[i]);
  }

  ArenaLayout layout{{}, program(0), 0};
  std::vector<int> slot_offsets;
  for (const Slot& slot : slots) {
    int bytes = program(slot.fixed);
    for (const Dim& size : slot.varying) bytes = program.combine(fb::IntOp::Max, bytes, program(size));
    slot_offsets.push_back(layout.bytes);
    layout.bytes = program.combine(fb::IntOp::Add, layout.bytes, bytes);
    layout.opt_bytes += slot.opt_bytes;
  }
  for (const int slot : slot_of) layout.offsets.push_back(slot_offsets[slot]);
  return layout;
}

}  // namespace castiron
