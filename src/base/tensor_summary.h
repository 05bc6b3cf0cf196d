#pragma once

#include <string>

#include "castiron/tensor.h"

namespace castiron {

/// Two lines for people: the type, shape and range of values, and the first elements.
std::string tensor_summary(const std::string& name, const Tensor& tensor);

}  // namespace castiron
