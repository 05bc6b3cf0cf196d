// What the methods of convolution share.
#pragma once

#include "runtime/cpu/products/product.h"

namespace castiron::cpu {

struct Filter {
  Filter(const format::Conv& conv, const Signature& signature);

  format::Window down, across;
  PackedWeights weights;
};

LoadedKernel load_depthwise(const format::Conv& conv, const Signature& signature);

/// For a 3x3 window with no stride or groups, in patches of `size` 2 or 4.
LoadedKernel load_winograd(const format::Conv& conv, int size, const Signature& signature);

}  // namespace castiron::cpu
