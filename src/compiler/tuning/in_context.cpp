#include "compiler/tuning/in_context.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/text.h"
#include "compiler/tuning/timings.h"
#include "compiler/tuning/trial_plan.h"

namespace castiron {
namespace {

// One option of one decision.
struct Trial {
  int decision = 0, option = 0;
  // The milliseconds at stake, over how far behind the option was when timed alone.
  double promise = 0;
};

class Reviser {
 public:
  Reviser(Schedule& schedule, std::span<Choice> choices, const Target& target, const CompileOptions& options)
      : schedule_(schedule), target_(target), options_(options) {
    for (Choice& choice : choices) choices_[choice.region] = &choice;
  }

  void run() {
    constexpr int64_t kMostWeightBytes = int64_t{768} << 20;
    // Longer kernels hardly notice their neighbours.
    constexpr double kSlowestPlan = 1;
    if (!list_decisions() || trials_.empty() || weight_bytes_ > kMostWeightBytes ||
        milliseconds_ > kSlowestPlan)
      return;
    const DiskCache cache("timings");
    const std::string key = content_key(description_);
    const std::string label = "a whole plan\n";
    std::map<std::string, double> found = cached_timings(cache, key, label);
    if (found.empty() && target_.tuning_device() != nullptr) {
      found = search();
      if (!found.empty()) cache.put(key, print_timings(found) + "# " + label);
    }
    for (const Trial& trial : trials_) {
      if (found.contains(name_of(trial.decision, trial.option))) apply(trial);
    }
  }

 private:
  static std::string name_of(int decision, int option) {
    return fmt::format("decision {} option {}", decision, option);
  }

  Choice& choice_at(int place) const {
    return *choices_.at(&std::get<Region>(schedule_.main.steps[place].work));
  }

  bool list_decisions() {
    // Equal regions and equal groups are decided together.
    std::map<std::string, std::vector<int>> regions;
    std::map<int, std::pair<std::string, std::vector<int>>> groups;
    for (int place = 0; place < count_of(schedule_.main.steps); ++place) {
      const Step& step = schedule_.main.steps[place];
      if (std::holds_alternative<op::Require>(step.work)) continue;
      if (!choices_.contains(std::get_if<Region>(&step.work)) || !choice_at(place).timed->can_time)
        return false;
      const std::string& key = choice_at(place).timed->key;
      regions[key + choice_at(place).tactic].push_back(place);
      description_ += fmt::format("{} {}\n", key, step.group);
      if (step.group == 0) continue;
      groups[step.group].first += key;
      groups[step.group].second.push_back(place);
    }
    std::map<std::string, std::vector<int>> equal_groups;
    for (const auto& [number, group] : groups)
      std::ranges::copy(group.second, std::back_inserter(equal_groups[group.first]));
    for (const auto& [keys, places] : equal_groups) {
      trials_.push_back({count_of(decisions_), 1, HUGE_VAL});
      decisions_.push_back({places});
    }
    for (const auto& [key, places] : regions) add_tactics(places);
    std::ranges::stable_sort(trials_, std::greater(), &Trial::promise);
    return true;
  }

  void add_tactics(const std::vector<int>& places) {
    constexpr size_t kMostOptions = 6;
    // A launch's neighbours can change its time by about a microsecond.
    constexpr double kNearness = 1.05;
    constexpr double kNeighbourEffect = 1e-3;
    const Choice& choice = choice_at(places[0]);
    const TimedRegion& timed = *choice.timed;
    const Tactic& chosen = *std::ranges::find(timed.candidates, choice.tactic, &Tactic::name);
    const double least = timed.is_timed(chosen) ? timed.time_of(chosen) : kNeighbourEffect;
    const double limit = least * kNearness + kNeighbourEffect;
    std::vector<const Tactic*> near;
    for (const Tactic& tactic : timed.candidates) {
      if (&tactic != &chosen && timed.time_of(tactic) < limit &&
          (!choice.keeps_layout || tactic.weight_layout == chosen.weight_layout))
        near.push_back(&tactic);
    }
    std::ranges::stable_sort(near, {}, [&](const Tactic* tactic) { return timed.time_of(*tactic); });
    Decision decision{places, {chosen.name}};
    std::set<std::string> layouts{chosen.weight_layout};
    const auto count = static_cast<double>(places.size());
    for (const Tactic* tactic : std::span(near).first(std::min(near.size(), kMostOptions - 1))) {
      trials_.push_back({count_of(decisions_), decision.options(), count * (limit - timed.time_of(*tactic))});
      decision.tactics.push_back(tactic->name);
      layouts.insert(tactic->weight_layout);
    }
    description_ += join(decision.tactics, " ") + "\n";
    decisions_.push_back(std::move(decision));
    milliseconds_ += least * count;
    for (const Operand& operand : timed.region.operands) {
      if (operand.constant && operand.buffer >= 0)
        weight_bytes_ +=
            operand.size.value() * static_cast<int64_t>(size_of(operand.dtype)) * std::ssize(places);
    }
    weight_bytes_ += packed_bytes(timed.region) * std::ssize(places) * std::ssize(layouts);
  }

  // The options that won, each with the plan's time. It is empty if made-up inputs fail the model's checks.
  std::map<std::string, double> search() const {
    try {
      TrialPlan plan(schedule_, decisions_, target_);
      return descend(plan);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::kInternal || error.kind() == Error::Kind::kCancelled) throw;
      return {};
    }
  }

  // Changes one decision at a time. Clocks drift, so a win counts only if it repeats.
  std::map<std::string, double> descend(TrialPlan& plan) const {
    constexpr double kMillisecondsPerMean = 0.6;
    constexpr double kTimingsPerTrial = 8;
    constexpr double kMillisecondsByEffort = 1000;
    constexpr double kLeastWin = 0.999;
    const int runs = static_cast<int>(std::ceil(kMillisecondsPerMean / milliseconds_));
    const double affordable =
        std::pow(options_.effort, 2) / 2 * kMillisecondsByEffort / (kTimingsPerTrial * runs * milliseconds_);
    const size_t count = std::min(trials_.size(), static_cast<size_t>(affordable));
    std::vector<int> best(decisions_.size());
    plan.time(best, runs);
    double least = plan.time(best, runs);

    for (size_t i = 0; i < count; ++i) {
      check_interrupt();
      report_progress(options_, "tuning the whole plan", i, count);
      std::vector<int> changed = best;
      changed[trials_[i].decision] = trials_[i].option;
      const double time = plan.time(changed, runs);
      if (time >= least * kLeastWin) continue;
      least = plan.time(best, runs);
      if (time >= least * kLeastWin) continue;
      const double again = plan.time(changed, runs);
      if (again < least * kLeastWin) std::tie(best, least) = std::pair(changed, std::max(time, again));
    }

    std::map<std::string, double> found;
    for (int decision = 0; decision < count_of(best); ++decision)
      found[name_of(decision, best[decision])] = least;
    return found;
  }

  void apply(const Trial& trial) {
    const Decision& decision = decisions_[trial.decision];
    for (const int place : decision.places) {
      if (decision.tactics.empty()) {
        schedule_.main.steps[place].group = 0;
      } else {
        choice_at(place).tactic = decision.tactics[trial.option];
      }
    }
  }

  Schedule& schedule_;
  const Target& target_;
  const CompileOptions& options_;
  std::map<const Region*, Choice*> choices_;
  std::vector<Decision> decisions_;
  std::vector<Trial> trials_;
  // All that the result depends on.
  std::string description_;
  // The sum of the kernels' own times.
  double milliseconds_ = 0;
  int64_t weight_bytes_ = 0;
};

}  // namespace

void revise_in_context(Schedule& schedule, std::span<Choice> choices, const Target& target,
                       const CompileOptions& options) {
  Reviser(schedule, choices, target, options).run();
}

}  // namespace castiron
