#pragma once

#include <vector>

#include "fusion/opt_shape.h"
#include "fusion/schedule.h"

namespace castiron {

struct TuningJob {
  /// It loses the constants that its kernel has packed.
  Region* region = nullptr;
  /// False if its shapes are not known well enough to run it, such as those that depend on data.
  bool can_time = true;
  /// The shapes to choose a kernel for, from small to large. An empty one is those that the region has.
  /// There are none for one that always streams.
  std::vector<OptShape> shapes{{}};
};

/// The regions that run on one Site::device. With `spans_range`, each is tuned
/// at several sizes across the range of the inputs' shapes.
std::vector<TuningJob> list_jobs(Schedule& schedule, int device, bool spans_range);

}  // namespace castiron
