#pragma once

#include "targets/target.h"

namespace castiron::cuda {

/// Times kernels on a GPU of this machine, by CUDA events.
std::unique_ptr<TuningDevice> make_tuning_device(int ordinal);

}  // namespace castiron::cuda
