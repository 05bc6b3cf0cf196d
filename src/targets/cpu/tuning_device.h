#pragma once

#include "targets/target.h"

namespace castiron::cpu {

/// Times kernels on this many threads, by a steady clock.
std::unique_ptr<TuningDevice> make_tuning_device(int threads);

}  // namespace castiron::cpu
