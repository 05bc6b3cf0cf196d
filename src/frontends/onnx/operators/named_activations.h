#pragma once

#include <optional>
#include <string_view>

#include "ir/math.h"

namespace castiron::onnx {

/// A function that an attribute names, as in a recurrent or a fused layer.
struct Activation {
  std::string_view name;
  Val (*apply)(Val x, double alpha, double beta);
  std::optional<double> alpha, beta;  ///< Set if it takes them.

  Val operator()(Val x) const { return apply(x, alpha.value_or(0), beta.value_or(0)); }
};

/// With its default parameters. The name's case does not matter.
Activation find_activation(std::string_view name);

}  // namespace castiron::onnx
