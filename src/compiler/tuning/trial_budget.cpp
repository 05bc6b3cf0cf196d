#include "compiler/tuning/trial_budget.h"

#include <algorithm>
#include <queue>

#include "compiler/assembly/workload.h"

namespace castiron {

// In the time that a GPU takes to move one byte.
double likely_time(const Region& region) {
  constexpr double kOperationsPerByte = 200;
  constexpr double kLaunch = 8e6;
  const Workload workload = workload_of(region);
  return kLaunch + std::max(static_cast<double>(workload.operations.opt()) / kOperationsPerByte,
                            static_cast<double>(workload.bytes.opt()));
}

// The best of the first n candidates trails the best of all in proportion to 1/n, so the gain from one more
// goes with 1/n².
std::vector<size_t> share_trials(std::span<const TrialClaim> claims, size_t budget) {
  // Enough for two right kernels to outvote a wrong one.
  constexpr size_t kFewest = 3;
  std::vector<size_t> trials(claims.size());
  std::priority_queue<std::pair<double, size_t>> gains;
  size_t given = 0;
  const auto give = [&](size_t claim, size_t more) {
    given += more;
    const size_t count = trials[claim] += more;
    if (count < claims[claim].candidates)
      gains.emplace(claims[claim].weight / static_cast<double>(count * count), claim);
  };
  for (size_t claim = 0; claim < claims.size(); ++claim)
    give(claim, std::min(claims[claim].candidates, kFewest));
  while (given < budget && !gains.empty()) {
    const size_t claim = gains.top().second;
    gains.pop();
    give(claim, 1);
  }
  return trials;
}

}  // namespace castiron
