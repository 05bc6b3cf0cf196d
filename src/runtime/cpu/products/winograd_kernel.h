#pragma once

#include "runtime/cpu/loading.h"

namespace castiron::cpu {

/// For a 3x3 window with no stride, dilation or groups, in patches of `size` 2 or 4.
LoadedKernel load_winograd(const format::Conv& conv, int size, const Signature& signature);

}  // namespace castiron::cpu
