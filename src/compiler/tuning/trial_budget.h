#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "fusion/region.h"

namespace castiron {

/// What some equal regions ask of the tuner.
struct TrialClaim {
  /// Their likely time together, in any unit.
  double weight = 0;
  size_t candidates = 0;
};

/// A rough measure of the region's time before anything is timed.
double likely_time(const Region& region);

/// How many of each claim's first candidates to time. Each gets a few, and what is left of `budget` goes
/// where the most time is at stake.
std::vector<size_t> share_trials(std::span<const TrialClaim> claims, size_t budget);

}  // namespace castiron
