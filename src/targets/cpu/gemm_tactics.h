#pragma once

#include "targets/target.h"

namespace castiron::cpu {

std::vector<Tactic> matmul_tactics(const Region& region, const MatMulRegion& work);
std::vector<Tactic> conv_tactics(const Region& region, const ConvRegion& work);

}  // namespace castiron::cpu
