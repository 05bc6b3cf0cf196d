// A plan in FP16 stores the model's float32 values in 16 bits. A finite one that becomes infinite there would
// spread as NaN, so the kernel that rounds it fails the run instead.
#pragma once

#include <string>
#include <vector>

#include "fusion/analysis.h"

namespace castiron {

/// What a run says if `value` overflows FP16: its node, and the layers to keep in FP32. It is empty if the
/// model has that value in FP16 itself, so that an infinity is the model's own result.
std::string overflow_message(const Analysis& analysis, ValueId value);

/// The same for a value inside the kernel of `node`.
std::string overflow_message(const Node& node);

/// Whether the instruction can give a finite value beyond FP16's range, for all that its code shows.
bool may_overflow(const Region& region, const LoopProgram& program, loop::Ref ref);

/// Whether the program makes an infinity only from another, or from a value far beyond FP16's range.
bool keeps_values_finite(const LoopProgram& program);

}  // namespace castiron
