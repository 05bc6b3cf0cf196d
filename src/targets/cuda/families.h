// The kernel families. Each lists its tactics for a region, the most promising first.
#pragma once

#include <vector>

#include "targets/cuda/cuda_target.h"

namespace castiron::cuda {

using Tactics = std::vector<Tactic>;

Tactics loop_tactics(const Region& region, const TargetOptions& target);

bool can_convolve(const Graph& graph, const Node& node, Precision precision);
/// For MatMulRegion and ConvRegion.
Tactics gemm_tactics(const Region& region, const TargetOptions& target);

bool can_fuse_attention(const Graph& graph, const Node& node, Precision precision);
Tactics attention_tactics(const Region& region, const TargetOptions& target);

/// For ScanRegion, TopKRegion, ScatterRegion and NmsRegion.
Tactics ordered_tactics(const Region& region, const TargetOptions& target);

}  // namespace castiron::cuda
