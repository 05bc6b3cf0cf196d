#pragma once

#include "targets/cpu/call_builder.h"

namespace castiron::cpu {

/// The epilogue of an 8-bit GEMM, in which the constants that scale and shift each column are merged.
/// `weight_sums` has the sum of each column's weights.
std::unique_ptr<format::EpilogueT> lower_requantize(LoopProgram program, std::span<const int64_t> weight_sums,
                                                    CallBuilder& call);

}  // namespace castiron::cpu
