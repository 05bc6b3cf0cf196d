#include "fusion/directions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace castiron {
namespace {

// Several smaller tensors fit a GPU's L2 cache together.
constexpr int64_t kLargeBytes = 4 << 20;

bool is_large(const Operand& operand) {
  return !operand.constant &&
         operand.size.range().max >= kLargeBytes / static_cast<int64_t>(size_of(operand.dtype));
}

}  // namespace

void alternate_directions(Schedule& schedule) {
  // By buffer, the number of the last kernel that passed over it. Number 0 stands for none.
  std::unordered_map<int, size_t> last_use;
  std::vector<bool> went_backwards{true};
  for_each_step_to_edit(schedule.main, [&](Step& step) {
    const auto* region = std::get_if<Region>(&step.work);
    if (region == nullptr) return;
    size_t latest = 0;
    for (const Operand& operand : region->operands) {
      if (!is_large(operand)) continue;
      const size_t last = std::exchange(last_use[operand.buffer], went_backwards.size());
      if (!operand.written && last < went_backwards.size()) latest = std::max(latest, last);
    }
    step.goes_backwards = !went_backwards[latest];
    went_backwards.push_back(step.goes_backwards);
  });
}

}  // namespace castiron
