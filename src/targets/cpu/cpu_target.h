#pragma once

#include <memory>

#include "targets/target.h"

namespace castiron::cpu {

/// The target for this machine's processor, with `threads` threads. It computes in FP32.
std::unique_ptr<Target> make_target(int threads);

}  // namespace castiron::cpu
