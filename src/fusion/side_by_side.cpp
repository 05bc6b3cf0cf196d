#include "fusion/side_by_side.h"

#include <algorithm>
#include <unordered_map>

#include "base/numeric.h"

namespace castiron {
namespace {

constexpr size_t kLargestGroup = 6;
// A result that is computed early waits in memory, so a step moves only so far.
constexpr int kFurthestMove = 48;

// A larger one fills the device by itself.
bool is_small(const Region& region) {
  constexpr int64_t kMostElements = 1 << 22;
  return std::holds_alternative<RecurrenceRegion>(region.work) ||
         std::ranges::all_of(region.operands, [](const Operand& operand) {
           return !operand.written || operand.size.opt() <= kMostElements;
         });
}

class Grouper {
 public:
  explicit Grouper(const std::vector<Buffer>& buffers) : buffers_(buffers) {}

  void run(Block& block) {
    std::vector<std::vector<Step>> groups;
    // By buffer, one more than the last group that writes it, and that uses it.
    std::unordered_map<int, int> written_until;
    std::unordered_map<int, int> used_until;
    int first_open = 0;
    for (Step& step : block.steps) {
      const auto* region = std::get_if<Region>(&step.work);
      // The assembler runs a stage's checks before its kernels, wherever they stand.
      if (std::holds_alternative<op::Require>(step.work) && count_of(groups) > first_open) {
        groups.back().insert(groups.back().begin(), std::move(step));
        continue;
      }
      if (region == nullptr || step.device != 0 || !can_move(*region)) {
        run_nested(step);
        groups.emplace_back().push_back(std::move(step));
        first_open = count_of(groups);
        continue;
      }
      int place =
          is_small(*region) ? std::max(first_open, count_of(groups) - kFurthestMove) : count_of(groups);
      for (const Operand& operand : region->operands)
        place = std::max(place, (operand.written ? used_until : written_until)[operand.buffer]);
      while (place < count_of(groups) && count_kernels(groups[place]) >= kLargestGroup) ++place;
      for (const Operand& operand : region->operands) {
        used_until[operand.buffer] = std::max(used_until[operand.buffer], place + 1);
        if (operand.written) written_until[operand.buffer] = place + 1;
      }
      (place < count_of(groups) ? groups[place] : groups.emplace_back()).push_back(std::move(step));
    }
    block.steps.clear();
    for (std::vector<Step>& group : groups) {
      const int number = count_kernels(group) > 1 ? ++last_number_ : 0;
      for (Step& step : group) {
        step.group = std::holds_alternative<Region>(step.work) ? number : 0;
        block.steps.push_back(std::move(step));
      }
    }
  }

 private:
  static size_t count_kernels(const std::vector<Step>& group) {
    return std::ranges::count_if(group,
                                 [](const Step& step) { return std::holds_alternative<Region>(step.work); });
  }

  // A buffer that extends another shares its memory under a different number.
  bool can_move(const Region& region) const {
    return std::ranges::none_of(region.operands, [&](const Operand& operand) {
      return operand.buffer >= 0 && buffers_[operand.buffer].extends;
    });
  }

  void run_nested(Step& step) {
    if (auto* branch = std::get_if<IfStep>(&step.work)) {
      run(branch->then_block);
      run(branch->else_block);
    } else if (auto* loop = std::get_if<LoopStep>(&step.work)) {
      run(loop->body);
    }
  }

  const std::vector<Buffer>& buffers_;
  int last_number_ = 0;
};

}  // namespace

void group_independent_steps(Schedule& schedule) { Grouper(schedule.buffers).run(schedule.main); }

}  // namespace castiron
