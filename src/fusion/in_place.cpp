#include "fusion/in_place.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/numeric.h"
#include "fusion/buffer_uses.h"

namespace castiron {
namespace {

// A copy of all of one buffer to the start of another.
struct WholeCopy {
  int source, target;
  bool fills_target = true;
};

std::optional<WholeCopy> as_whole_copy(const Step& step) {
  const auto* region = std::get_if<Region>(&step.work);
  const auto* program = region != nullptr ? std::get_if<LoopProgram>(&region->work) : nullptr;
  if (program == nullptr || program->code.size() != 2) return std::nullopt;
  const auto* load = program->code[0].as<loop::Load>();
  const auto* store = program->code[1].as<loop::Store>();
  if (load == nullptr || load->offset != store->offset) return std::nullopt;
  const Operand& source = region->operands[load->operand];
  const Operand& target = region->operands[store->operand];
  const Dim points = points_of(program->outer);
  if (source.dtype != target.dtype || source.size != points) return std::nullopt;
  return WholeCopy{source.buffer, target.buffer, target.size == points};
}

// What is known of a buffer, or of several that have become one.
struct Usage {
  int first_step = std::numeric_limits<int>::max();
  int last_step = -1;
  // How often the last step mentions it.
  int last_mentions = 0;
  bool may_merge = false;
  // Whether something outside the block's kernels knows it by its number, so that it must keep that.
  bool is_pinned = false;
  // Its place among the carried values, and among the block's outputs.
  std::optional<size_t> carried, output;
};

class Merger {
 public:
  Merger(Block& block, std::vector<Buffer>& buffers, int first_own_buffer, std::span<const Dense> carried)
      : block_(block), buffers_(buffers) {
    const auto note = [&](int buffer, int device, int step) {
      const auto [entry, is_new] = usage_.try_emplace(buffer);
      Usage& usage = entry->second;
      if (is_new) usage.may_merge = buffer >= first_own_buffer && !buffers[buffer].constant;
      // Another device reads a mirror of the buffer, which an update would leave stale.
      if (device != 0) usage.may_merge = false;
      usage.first_step = std::min(usage.first_step, step);
      usage.last_mentions = step == usage.last_step ? usage.last_mentions + 1 : 1;
      usage.last_step = step;
    };
    for (size_t i = 0; i < carried.size(); ++i)
      usage_[carried[i].buffer] = {.first_step = -1, .may_merge = true, .is_pinned = true, .carried = i};
    for (int i = 0; i < count_of(block.steps); ++i)
      for_each_buffer(block.steps[i], [&](int buffer, int device) { note(buffer, device, i); });
    for_each_result(block, [&](int buffer, int device) { note(buffer, device, count_of(block.steps)); });
    for (size_t i = 0; i < block.outputs.size(); ++i) {
      Usage& usage = usage_.at(block.outputs[i].buffer);
      usage.is_pinned = true;
      usage.output = i;
    }
  }

  void run() {
    std::vector<Step> kept;
    for (int i = 0; i < count_of(block_.steps); ++i) {
      Step& step = block_.steps[i];
      if (const std::optional<WholeCopy> copy = as_whole_copy(step);
          copy && (copy->fills_target ? merge(*copy, i) : extend(*copy, i)))
        continue;
      if (const auto* loop = std::get_if<LoopStep>(&step.work)) start_in_place(*loop, i);
      if (const auto* branch = std::get_if<IfStep>(&step.work)) {
        for (const Dense& result : branch->results) usage_.at(result.buffer).is_pinned = true;
      }
      kept.push_back(std::move(step));
    }
    block_.steps = std::move(kept);
    if (!merged_into_.empty()) for_each_buffer(block_, [&](int& buffer, int) { buffer = find(buffer); });
  }

 private:
  int find(int buffer) const {
    for (auto found = merged_into_.find(buffer); found != merged_into_.end();
         found = merged_into_.find(buffer))
      buffer = found->second;
    return buffer;
  }

  static bool dies_at(const Usage& usage, int step) {
    return usage.may_merge && usage.last_step == step && usage.last_mentions == 1;
  }

  // Makes one buffer of the two, if the source dies at `step`, where the target is born.
  bool merge(const WholeCopy& copy, int step) {
    const int source_buffer = find(copy.source);
    const Usage source = usage_.at(source_buffer);
    const Usage target = usage_.at(copy.target);
    const bool is_next_value = source.carried && source.carried == target.output;
    if (!dies_at(source, step) || !target.may_merge || target.first_step != step ||
        (source.is_pinned && target.is_pinned && !is_next_value))
      return false;
    const int survivor = target.is_pinned && !source.is_pinned ? copy.target : source_buffer;
    merged_into_[survivor == copy.target ? source_buffer : copy.target] = survivor;
    usage_[survivor] = {
        source.first_step, target.last_step, target.last_mentions, true, source.is_pinned || target.is_pinned,
        source.carried,    target.output};
    return true;
  }

  // Makes the target a longer version of a carried value that dies at `step`.
  bool extend(const WholeCopy& copy, int step) {
    const Usage& source = usage_.at(find(copy.source));
    Usage& target = usage_.at(copy.target);
    if (buffers_[copy.target].prefix != copy.source || !source.carried || !dies_at(source, step) ||
        !target.may_merge || (target.output && target.output != source.carried))
      return false;
    buffers_[copy.target].extends = find(copy.source);
    target.is_pinned = true;
    target.carried = source.carried;
    return true;
  }

  void start_in_place(const LoopStep& loop, int step) {
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      const Dense& carried = loop.carried[i];
      const bool is_updated_in_place = loop.body.outputs[i].buffer == carried.buffer;
      if (!is_updated_in_place || loop.initial[i].type != carried.type ||
          !merge({loop.initial[i].buffer, carried.buffer}, step))
        usage_.at(carried.buffer).is_pinned = true;
    }
  }

  Block& block_;
  std::vector<Buffer>& buffers_;
  std::unordered_map<int, Usage> usage_;
  std::unordered_map<int, int> merged_into_;
};

}  // namespace

void update_in_place(Block& block, std::vector<Buffer>& buffers, int first_own_buffer,
                     std::span<const Dense> carried) {
  Merger(block, buffers, first_own_buffer, carried).run();
}

}  // namespace castiron
