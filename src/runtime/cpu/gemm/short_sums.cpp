#include "runtime/cpu/gemm/short_sums.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include "base/numeric.h"

namespace castiron::cpu {
namespace {

constexpr int kShortLanes = 2 * kPanelWidth;
// 255 and 127 times these are the last that int16 holds.
constexpr int16_t kLimit = 128;
constexpr int16_t kLimitForLowBits = 258;

// The time of a row, measured on Zen 3 against one whose products are widened at once, as a spill's are.
constexpr double kWidenedOperandsCost = 1.35;
constexpr double kSpillCost = 1.2;
// For the copy, and for the risk that the activations are high after all.
constexpr double kLowBitsCost = 0.15;
constexpr std::array<std::pair<int64_t, double>, 4> kRowCosts{
    {{1, 1}, {2, 0.9}, {4, 0.8}, {kLongestShortSum, 0.73}}};

// A row of a panel. Each 16-bit lane has a pair of weights.
using WeightRow = std::array<int8_t, 2 * kShortLanes>;

struct Spill {
  const WeightRow* source;
  WeightRow weights;
};

// The sums of each lane's positive weights, and then the sizes of those of its negative ones.
class LaneSums {
 public:
  explicit LaneSums(std::span<const WeightRow> rows) {
    for (const WeightRow& row : rows) {
      for (int lane = 0; lane < kShortLanes; ++lane) {
        // Shifts of the whole pair let the compiler use vectors.
        int16_t pair = 0;
        std::memcpy(&pair, &row[2 * lane], sizeof pair);
        const auto first = static_cast<int16_t>(static_cast<int16_t>(pair * 256) >> 8);
        const auto second = static_cast<int16_t>(pair >> 8);
        const auto positive =
            static_cast<int16_t>(std::max<int16_t>(first, 0) + std::max<int16_t>(second, 0));
        sums_[lane] = static_cast<int16_t>(sums_[lane] + positive);
        sums_[kShortLanes + lane] =
            static_cast<int16_t>(sums_[kShortLanes + lane] + positive - first - second);
      }
    }
  }

  bool exceed(int16_t limit) const {
    int16_t largest = 0;
    for (const int16_t sum : sums_) largest = std::max(largest, sum);
    return largest > limit;
  }
  bool overflows(int lane) const { return std::max(sums_[lane], sums_[kShortLanes + lane]) > kLimit; }

  /// How much of the excess over the limit goes away with `part`.
  int relief_by(const LaneSums& part, int16_t limit) const {
    int16_t relief = 0;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const int16_t excess = std::max<int16_t>(static_cast<int16_t>(sums_[i] - limit), 0);
      relief = static_cast<int16_t>(relief + std::min(excess, part.sums_[i]));
    }
    return relief;
  }

 private:
  std::array<int16_t, 2 * kShortLanes> sums_{};
};

// Takes all of a row's weights, but for the second of a pair that overflows by itself.
Spill spill(WeightRow& row) {
  const LaneSums sums({&row, 1});
  Spill result{&row, std::exchange(row, {})};
  for (int lane = 0; lane < kShortLanes; ++lane) {
    if (sums.overflows(lane)) std::swap(row[2 * lane + 1], result.weights[2 * lane + 1]);
  }
  return result;
}

// Spills weights until each run of `length` rows fits, starting with the rows that help most.
void make_fit(std::span<WeightRow> tap, int64_t length, int16_t limit, std::vector<Spill>& spills) {
  for (int64_t first = 0; first < std::ssize(tap); first += length) {
    const std::span<WeightRow> run = tap.subspan(first, std::min(length, std::ssize(tap) - first));
    for (LaneSums sums(run); sums.exceed(limit); sums = LaneSums(run)) {
      std::array<int, kLongestShortSum> reliefs{};
      for (size_t i = 0; i < run.size(); ++i) reliefs[i] = sums.relief_by(LaneSums(run.subspan(i, 1)), limit);
      spills.push_back(spill(run[std::ranges::max_element(reliefs) - reliefs.begin()]));
    }
  }
}

struct Choice {
  int64_t length = 0;
  int16_t limit = kLimit;
  /// Of a row.
  double cost = kWidenedOperandsCost;
};

// A sample of the rows decides.
Choice choose(std::span<const WeightRow> all, bool may_be_low) {
  constexpr int64_t kSampledRuns = 61;
  const int64_t step = (ceil_div(std::ssize(all), kLongestShortSum * kSampledRuns) | 1) * kLongestShortSum;
  std::vector<WeightRow> sample;
  for (int64_t first = 0; first < std::ssize(all); first += step)
    sample.insert(sample.end(), all.begin() + first,
                  all.begin() + std::min(first + kLongestShortSum, std::ssize(all)));
  Choice best;
  for (const auto& [limit, overhead] : {std::pair(kLimit, 0.0), {kLimitForLowBits, kLowBitsCost}}) {
    if (limit != kLimit && !may_be_low) continue;
    for (const auto& [length, row_cost] : kRowCosts) {
      std::vector<WeightRow> rows = sample;
      std::vector<Spill> spills;
      make_fit(rows, length, limit, spills);
      const double spilling =
          kSpillCost * static_cast<double>(spills.size()) / static_cast<double>(rows.size());
      if (const double cost = row_cost + overhead + spilling; cost < best.cost) best = {length, limit, cost};
      // Longer runs would spill more than they could save.
      if (kRowCosts.back().second + overhead + spilling >= best.cost) break;
    }
  }
  return best;
}

}  // namespace

std::optional<ShortSums> plan_short_sums(const PackedWeights& weights, int64_t tap_rows, bool may_be_low) {
  const int64_t panels = ceil_div(weights.columns, kPanelWidth);
  const int64_t row_count = weights.matrices * panels * weights.size_k;
  // A row spills at most twice, and spills are counted in 32 bits.
  if (row_count > std::numeric_limits<int32_t>::max()) return std::nullopt;
  const std::span given(reinterpret_cast<const WeightRow*>(weights.matrix(0).data), row_count);
  const Choice choice = choose(given, may_be_low);
  if (choice.length == 0) return std::nullopt;

  Tensor kept(DType::kI32, {weights.matrices, panels, weights.size_k, kPanelWidth});
  const std::span rows(reinterpret_cast<WeightRow*>(kept.data()), row_count);
  std::ranges::copy(given, rows.begin());
  std::vector<Spill> spills;
  for (int64_t first = 0; first < row_count; first += tap_rows)
    make_fit(rows.subspan(first, tap_rows), choice.length, choice.limit, spills);
  std::ranges::sort(spills, {}, &Spill::source);

  ShortSums result{.weights = {kept, weights.columns},
                   .length = choice.length,
                   .is_for_low_bits = choice.limit != kLimit,
                   .first_spills = std::vector<uint32_t>(row_count + 1),
                   .spills = Tensor(DType::kI32, {std::ssize(spills), kPanelWidth})};
  std::ranges::transform(spills, reinterpret_cast<WeightRow*>(result.spills.data()), &Spill::weights);
  for (const Spill& each : spills) {
    result.spilled_from.push_back(each.source - rows.data());
    ++result.first_spills[result.spilled_from.back() + 1];
  }
  std::partial_sum(result.first_spills.begin(), result.first_spills.end(), result.first_spills.begin());
  return result;
}

}  // namespace castiron::cpu
