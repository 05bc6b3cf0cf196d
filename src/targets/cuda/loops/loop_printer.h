#pragma once

#include <optional>

#include "targets/cuda/cuda_target.h"

namespace castiron::cuda {

/// How the points of a loop program are dealt to threads.
struct LoopSchedule {
  /// Whether a thread's lanes run along the last inner axis, rather than the last outer one. The threads that
  /// share an outer point are then neighbours; otherwise neighbours take neighbouring outer points.
  bool along_inner = false;
  int width = 1;
  /// How many threads share the inner points of one outer point.
  int group = 1;
  int threads = 128;
  /// For a transpose: after `run` units of the last outer axis, neighbouring threads walk this outer axis.
  std::optional<int> cross_axis;
  int run = 1;
};

Kernel print_loop(const Region& region, const TargetOptions& target, const LoopSchedule& schedule);

}  // namespace castiron::cuda
