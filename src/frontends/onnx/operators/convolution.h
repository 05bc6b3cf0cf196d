#pragma once

#include "frontends/lowerings/windows.h"
#include "frontends/onnx/call.h"

namespace castiron::onnx {

/// The strides, dilations and padding that a node's attributes give to a kernel of these extents.
Windows read_windows(const Call& call, const Shape& kernel);

/// The convolution that a node's attributes describe, plus `bias` unless that is empty.
Val import_convolution(const Call& call, Val x, Val w, Val bias);

}  // namespace castiron::onnx
