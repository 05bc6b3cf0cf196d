// Kernels that span regions. Whether one is faster than the regions that it replaces depends on sizes and on
// the device, so fusion only offers it, and the tuner decides.
#pragma once

#include <map>
#include <vector>

#include "fusion/schedule.h"

namespace castiron {

struct Offer {
  /// The places of steps in their block.
  std::vector<int> replaced;
  /// The new regions, each at one of those places. A target need not have a tactic for them.
  std::map<int, Region> regions;
  /// Whether to take it if nothing is timed.
  bool is_promising = true;
};

/// The offers for one block of the schedule, which gains their buffers. They may overlap.
std::vector<Offer> find_offers(Schedule& schedule, Block& block);

/// Takes offers that share no step.
void take_offers(Block& block, std::vector<Offer> offers);

/// Whether both can be taken at once.
bool are_compatible(const Block& block, const Offer& first, const Offer& second);

}  // namespace castiron
