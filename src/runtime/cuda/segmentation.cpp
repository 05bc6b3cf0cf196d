#include "runtime/cuda/segmentation.h"

#include <algorithm>

#include "base/numeric.h"

namespace castiron::cuda {
namespace {

// In a loop, fewer launches than this are not worth a graph of their own.
constexpr int kShortestGraph = 4;

// A block's children come after it.
std::vector<bool> find_blocks_in_loops(const fb::VariantT& variant) {
  std::vector<bool> in_loop(variant.blocks.size());
  for (size_t block = 0; block < in_loop.size(); ++block) {
    for (const auto& step : variant.blocks[block]->steps) {
      if (const auto* loop = step->action.AsWhile()) in_loop[loop->body] = true;
      if (const auto* branch = step->action.AsIf())
        in_loop[branch->then_block] = in_loop[branch->else_block] = in_loop[block];
    }
  }
  return in_loop;
}

// The registers that a loop's index, or the extent of a value that it carries, changes.
std::vector<bool> find_changing_registers(const fb::VariantT& variant, const Registers& registers,
                                          const std::vector<bool>& in_loop) {
  std::vector<int> symbols;
  for (size_t block = 0; block < in_loop.size(); ++block) {
    for (const auto& step : variant.blocks[block]->steps) {
      if (const auto* assign = step->action.AsAssign(); assign != nullptr && in_loop[block])
        symbols.insert(symbols.end(), assign->symbols.begin(), assign->symbols.end());
    }
  }
  std::vector<bool> changes(variant.program.size());
  for (const int index : registers.dependents_of(symbols)) changes[index] = true;
  return changes;
}

// For each of some consecutive items, whether it belongs in a graph.
std::vector<bool> find_replayed(std::span<const Segment::Item> items, const std::vector<bool>& changes) {
  std::vector<bool> replayed;
  for (const Segment::Item& item : items)
    replayed.push_back(std::ranges::none_of(uses_of(item.step->action).registers,
                                            [&](int index) { return changes[index]; }));
  if (!contains(replayed, false)) return replayed;
  for (auto first = replayed.begin(); first != replayed.end();
       first = std::find(first, replayed.end(), true)) {
    const auto end = std::find(first, replayed.end(), false);
    if (end - first < kShortestGraph) std::fill(first, end, false);
    first = end;
  }
  return replayed;
}

}  // namespace

std::unordered_map<const fb::StepT*, Segment> find_segments(const detail::EngineState& engine,
                                                            const fb::VariantT& variant,
                                                            const Registers& registers) {
  const std::vector<bool> in_loop = find_blocks_in_loops(variant);
  const std::vector<bool> changes = find_changing_registers(variant, registers, in_loop);
  const auto is_on_device = [&](int buffer) {
    return variant.allocations[variant.buffers[buffer].allocation()].place() == fb::Place::Device;
  };
  const bool has_length =
      std::ranges::any_of(variant.states, [](const auto& state) { return state->length_axis >= 0; });
  const Segment::Replay replay = has_length ? Segment::Replay::kEqualKernels : Segment::Replay::kEqualSizes;
  std::unordered_map<const fb::StepT*, Segment> segments;
  for (size_t block = 0; block < variant.blocks.size(); ++block) {
    std::vector<Segment::Item> items;
    const auto close_segments = [&] {
      const std::vector<bool> replayed =
          in_loop[block] ? find_replayed(items, changes) : std::vector(items.size(), true);
      for (int first = 0, end = 0; first < count_of(items); first = end) {
        while (end < count_of(items) && replayed[end] == replayed[first]) ++end;
        segments.try_emplace(items[first].step, variant,
                             std::vector(items.begin() + first, items.begin() + end),
                             replayed[first] ? replay : Segment::Replay::kNone);
      }
      items.clear();
    };
    for (const auto& step : variant.blocks[block]->steps) {
      const auto* copy = step->action.AsCopy();
      if (const auto* launch = step->action.AsLaunch()) {
        items.push_back({step.get(), engine.function(*launch)});
      } else if (copy != nullptr && is_on_device(copy->source) && is_on_device(copy->target)) {
        items.push_back({step.get(), nullptr});
      } else {
        close_segments();
      }
    }
    close_segments();
  }
  return segments;
}

}  // namespace castiron::cuda
