#pragma once

#include "targets/target.h"

namespace castiron::cpu {

/// Calls of oneDNN for a float convolution, or for a GEMM that is seen as one.
std::vector<Tactic> onednn_tactics(const Region& region, const ConvRegion& work);

}  // namespace castiron::cpu
