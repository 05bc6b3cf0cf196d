#pragma once

#include <memory>

#include "targets/target.h"

namespace castiron::cpu {

struct TargetOptions {
  int threads = 1;
  /// Whether oneDNN's BF16 kernels may be used. All others compute in FP32 or INT8.
  bool has_bf16 = false;
};

/// The target for this machine's processor.
std::unique_ptr<Target> make_target(const TargetOptions& options);

}  // namespace castiron::cpu
