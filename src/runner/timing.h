#pragma once

#include <vector>

#include "runner/session.h"

namespace castiron::runner {

/// Seeded data of the shape that the plan was tuned for. Floats are uniform in [-1, 1), because hardware runs
/// zeros faster than real data. Integers and bools are 1, which suits indices, masks and counts.
Tensor sample_input(const castiron_port& input);

/// The milliseconds of each run that starts within `seconds`, by a steady clock. There are at least `fewest`.
std::vector<double> time_runs(Session& session, double seconds, size_t fewest);

}  // namespace castiron::runner
