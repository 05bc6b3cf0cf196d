#pragma once

#include <string>
#include <vector>

#include "compiler/tuning/region_timings.h"

namespace castiron {

/// Something to decide about a whole plan: the tactic of some equal regions, or whether the steps of some
/// groups run side by side. Option 0 is the default.
struct Decision {
  /// The places of the steps in the main block.
  std::vector<int> places;
  /// Empty for groups, whose option 1 is to run one after another.
  std::vector<std::string> tactics;

  int options() const { return tactics.empty() ? 2 : static_cast<int>(tactics.size()); }
};

/// A plan that has the kernels of all options, at the shapes tuned for, so that a trial loads nothing. Each
/// decision has an input of its own, whose extent chooses the option.
class TrialPlan {
 public:
  /// The main block has only regions and checks, and each region is in one decision on tactics.
  TrialPlan(Schedule schedule, const std::vector<Decision>& decisions, const Target& target);

  /// The milliseconds of a run with these options, from means of `runs`.
  double time(const std::vector<int>& options, int runs);

 private:
  const TuningDevice& device_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::optional<Context> context_;
};

}  // namespace castiron
