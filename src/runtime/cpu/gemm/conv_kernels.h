// What the methods of convolution share.
#pragma once

#include "runtime/cpu/gemm/gemm.h"
#include "runtime/cpu/sizes.h"

namespace castiron::cpu {

/// The pixels that `count` windows in a row reach over.
inline int64_t covered(const format::Window& window, int64_t count) {
  return count > 0 ? (count - 1) * window.stride() + (window.size() - 1) * window.dilation() + 1 : 0;
}

struct Filter {
  Filter(const format::Conv& conv, const Signature& signature);

  /// The sizes of a dense copy of the image that holds just what the windows cover, padding included.
  ConvSizes<int64_t> padded(ConvSizes<int64_t> sizes, int64_t pixel_stride) const;

  format::Window down, across;
  PackedWeights weights;
};

LoadedKernel load_int8_conv(const format::Conv& conv, const Signature& signature);
LoadedKernel load_depthwise(const format::Conv& conv, const Signature& signature);

/// For a 3x3 window with no stride or groups.
LoadedKernel load_winograd(const format::Conv& conv, const Filter& filter, const Signature& signature);

}  // namespace castiron::cpu
