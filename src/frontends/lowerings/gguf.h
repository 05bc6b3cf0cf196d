#pragma once

#include <string_view>

#include "ir/math.h"

namespace castiron {

/// The float32 tensor of `shape` that a vector of bytes holds in one of GGUF's block formats, such as "q4_k".
Val dequantize_gguf(Val bytes, std::string_view format, const Shape& shape);

}  // namespace castiron
