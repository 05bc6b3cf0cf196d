// What the two families of flash attention share.
#pragma once

#include "targets/cuda/codegen/config.h"
#include "targets/cuda/codegen/source.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {

/// The head size of a view, padded to the K of an MMA.
int padded_head_size(const View& view);

/// What kernels/softmax.cuh reads, for tiles of `keys` keys and an output that is `value_size` wide.
KernelConfig softmax_config(const Region& region, int keys, int value_size);

/// The Heads of kernels/softmax.cuh.
std::string print_heads(KernelSource& source, const View& view);
/// The same for the bias, which may be absent.
std::string print_bias(KernelSource& source, const AttentionRegion& work);
/// Its AttentionSizes.
std::string print_sizes(KernelSource& source, const AttentionRegion& work);

/// For blocks that take this many queries each.
Dim count_attention_blocks(const AttentionRegion& work, int queries);

/// Empty where the family does not apply.
Tactics wgmma_attention_tactics(const Region& region, const TargetOptions& target);
Tactics mma_attention_tactics(const Region& region, const TargetOptions& target);

}  // namespace castiron::cuda
