#include "precision/budget.h"

#include <algorithm>
#include <cmath>

#include "base/numeric.h"

namespace castiron {
namespace {

Assignment mixed(Assignment base, const Assignment& other, std::span<const int> layers) {
  for (const int layer : layers) base[layer] = other[layer];
  return base;
}

}  // namespace

// Between an assignment that misses the budget and one that meets it.
struct BudgetSearch::Gap {
  const Assignment& low;
  const Assignment& high;
  double budget = 0;
  std::vector<int> layers;    // Those in which the two differ.
  std::vector<double> costs;  // For each layer, the error if it alone is low.
};

BudgetSearch::BudgetSearch(Assignment start, Assignment middle, Assignment exact, KernelTimer trial)
    : start_(std::move(start)),
      middle_(std::move(middle)),
      exact_(std::move(exact)),
      trial_(std::move(trial)) {}

double BudgetSearch::error_of(const Assignment& assignment) {
  const auto found = errors_.find(assignment);
  return found != errors_.end() ? found->second : errors_[assignment] = trial_(assignment);
}

Assignment BudgetSearch::fit(double budget) {
  if (error_of(start_) <= budget) return start_;
  if (error_of(middle_) <= budget) return close(start_, middle_, budget);
  if (error_of(exact_) > budget) return exact_;
  return close(start_, close(middle_, exact_, budget), budget);
}

// Each layer is judged with all others high. An overflow then shows in every layer that touches the tensor,
// whereas raising just one of those would show nothing.
void BudgetSearch::weigh(Gap& gap, std::span<const int> group) {
  constexpr double kFarOver = 16;
  const double error = error_of(mixed(gap.high, gap.low, group));
  const auto size = static_cast<double>(group.size());
  const double fair_share = gap.budget * std::sqrt(size / static_cast<double>(gap.layers.size()));
  if (group.size() == 1 || error <= fair_share / 2) {
    for (const int layer : group) gap.costs[layer] = error / std::sqrt(size);
    return;
  }
  // A gross error has few causes, which halving finds sooner. A small one is spread over all layers.
  const size_t part = error > kFarOver * gap.budget ? (group.size() + 1) / 2 : 1;
  for (size_t first = 0; first < group.size(); first += part)
    weigh(gap, group.subspan(first, std::min(part, group.size() - first)));
}

Assignment BudgetSearch::close(const Assignment& low, const Assignment& high, double budget) {
  Gap gap{low, high, budget, {}, std::vector<double>(low.size())};
  for (int layer = 0; layer < count_of(low); ++layer) {
    if (low[layer] != high[layer]) gap.layers.push_back(layer);
  }
  weigh(gap, gap.layers);
  std::vector<int> ranked = gap.layers;
  std::ranges::stable_sort(ranked, std::greater(), [&](int layer) { return gap.costs[layer]; });

  size_t too_few = 0;
  size_t enough = ranked.size();
  const auto with_first = [&](size_t count) { return mixed(low, high, std::span(ranked).first(count)); };
  while (too_few + 1 < enough) {
    const size_t middle = (too_few + enough) / 2;
    (error_of(with_first(middle)) <= budget ? enough : too_few) = middle;
  }

  Assignment result = with_first(enough);
  for (size_t rank = enough; rank-- > 0;) {
    if (gap.costs[ranked[rank]] > budget) break;
    Assignment fewer = mixed(result, low, std::span(ranked).subspan(rank, 1));
    if (error_of(fewer) <= budget) result = std::move(fewer);
  }
  return result;
}

}  // namespace castiron
