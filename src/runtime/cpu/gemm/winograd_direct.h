#pragma once

#include <span>

#include "runtime/cpu/gemm/panels.h"

namespace castiron::cpu {

/// One patch of Winograd's convolution (winograd.h) whose input holds an infinity or a NaN. The transforms
/// mix all pixels of a patch, and so spread such a value to outputs whose windows do not hold it.
struct SpoiltPatch {
  int64_t size = 0;
  std::span<const float* const> pixels;  ///< The (size + 2)^2 inputs.
  int64_t channels = 0;
  Panels weights;  ///< Transformed: [point][channel] by filters.
};

/// Replaces the patch's size^2 outputs, which lie `stride` apart, by those of a direct convolution. `stride`
/// is also the count of filters, in whole panels.
void convolve_directly(const SpoiltPatch& patch, float* outputs, int64_t stride);

}  // namespace castiron::cpu
