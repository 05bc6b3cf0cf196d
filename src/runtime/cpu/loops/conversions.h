// The vectorised changes of type that quantized and 16-bit networks are full of.
#pragma once

#include "base/dtype.h"

namespace castiron::cpu {

/// Takes dense arrays.
using Conversion = void (*)(const void* from, void* to, int64_t count);

/// Fn::kCast for this processor's best instruction set, or null where convert_elements() must serve.
Conversion find_conversion(DType from, DType to);

/// Fn::kSaturate.
Conversion find_saturation(DType to);

}  // namespace castiron::cpu
