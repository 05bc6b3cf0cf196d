// The kernel families. Each lists its tactics for a region, the most promising first.
#pragma once

#include <vector>

#include "targets/cuda/cuda_target.h"

namespace castiron::cuda {

using Tactics = std::vector<Tactic>;

Tactics loop_tactics(const Region& region, const TargetOptions& target);

bool can_convolve(const Graph& graph, const Node& node, int64_t channel_run);
/// For MatMulRegion and ConvRegion.
Tactics gemm_tactics(const Region& region, const TargetOptions& target);

/// For MatMulRegion; see Target::streaming_tactics().
std::vector<StreamingTactic> gemv_tactics(const Region& region, const std::string& weight_layout,
                                          const TargetOptions& target);

std::optional<std::string> why_gemm_is_slow(const Region& region, const TargetOptions& target);

bool can_fuse_attention(const Graph& graph, const Node& node, Precision precision,
                        const TargetOptions& target);
Tactics attention_tactics(const Region& region, const TargetOptions& target);
std::vector<StreamingTactic> split_attention_tactics(const Region& region, const TargetOptions& target);

Tactics squeeze_excite_tactics(const Region& region, const TargetOptions& target);

Tactics moments_tactics(const Region& region, const TargetOptions& target);

/// The most hidden units that recurrence_tactics() takes.
int64_t largest_recurrence(Precision precision, const TargetOptions& target);
Tactics recurrence_tactics(const Region& region, const TargetOptions& target);

Tactics top_k_tactics(const Region& region, const TargetOptions& target);
Tactics nms_tactics(const Region& region, const TargetOptions& target);

/// For ScanRegion and ScatterRegion.
Tactics ordered_tactics(const Region& region, const TargetOptions& target);

}  // namespace castiron::cuda
