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
  /// Without reductions: how many points of the last outer axis but one a thread takes. They share the loads
  /// that do not depend on that axis, such as a norm's scales.
  int repeat = 1;
  /// How many blocks share the inner points of one outer point. Each pass over them is then a launch, which
  /// leaves its partial results in scratch memory for the next.
  int splits = 1;
};

Kernel print_loop(const Region& region, const TargetOptions& target, const LoopSchedule& schedule);

}  // namespace castiron::cuda
