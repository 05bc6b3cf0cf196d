#pragma once

#include <span>

#include "compiler/tuning/region_timings.h"

namespace castiron {

/// A job's tactic at the shapes that the plan is tuned for.
struct Choice {
  const Region* region = nullptr;
  const TimedRegion* timed = nullptr;
  std::string tactic;
  /// Whether other shapes share its packed weights, so that another tactic must have the same layout.
  bool keeps_layout = false;
};

/// A kernel that is timed alone finds its weights in the cache, and overlaps only itself. So this tries the
/// runners-up of each choice within the whole plan, and each group of steps one after another, and keeps what
/// is faster. It leaves alone a plan that is slow, has large weights, or does not run wholly on the device.
void revise_in_context(Schedule& schedule, std::span<Choice> choices, const Target& target,
                       const CompileOptions& options);

}  // namespace castiron
