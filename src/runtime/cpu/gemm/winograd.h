// Winograd's 3x3 convolution. It computes a square patch of `size` 2 or 4 outputs from size + 2 inputs each
// way, with one multiplication for each of (size + 2)^2 points. Each way, the points are 0, then pairs of
// opposite numbers, and last infinity.
//
// On bytes it is exact. The points ±1 and ±2 keep inputs and weights within int16, two of which take the
// place of each float32, and the int32 outputs come out as a multiple of the true sums.
#pragma once

#include <cpu_kernels_generated.h>

#include <algorithm>
#include <cstdint>

#include "base/dtype.h"

namespace castiron::cpu {

/// Size 4 has the pairs ±near and ±far, which lose far fewer bits than ±1 and ±2. Size 2 has ±1.
/// The weights in plans depend on these.
constexpr float kWinogradNear = 0.625F;
constexpr float kWinogradFar = 1.5F;

/// The side of a patch, or 0 for the other methods.
constexpr int patch_size(format::ConvMethod method) {
  return method == format::ConvMethod::Winograd4 ? 4 : method == format::ConvMethod::Winograd2 ? 2 : 0;
}

/// The multiple is 2² for size 2, and 24² for size 4. Its factors of two cost this many of a sum's 32 bits.
constexpr int winograd_lost_bits(int size) { return size == 2 ? 2 : 6; }

/// How many patches a thread takes at a time. Their transformed inputs and sums should stay in cache, unless
/// the weights are the larger. `depth` is the room of a pixel's channels, in floats.
constexpr int usual_patches(int64_t depth) { return depth <= 64 ? 24 : 54; }

/// Along an axis of `outputs`.
constexpr int64_t count_patches(int64_t outputs, int64_t size, int64_t dilation) {
  return outputs / (size * dilation) * dilation + std::min(outputs % (size * dilation), dilation);
}

struct WinogradTransforms {
  /// From (size + 2)^2 `pixels` of `channels` elements to as many points, which lie `point_stride` apart.
  void (*to_points)(const std::byte* const* pixels, int64_t channels, float* points, int64_t point_stride);
  /// From the points to size^2 pixels, which lie `pixel_stride` apart.
  void (*to_pixels)(const float* points, int64_t point_stride, int64_t channels, float* pixels,
                    int64_t pixel_stride);
};

/// For this processor's best instruction set. Both functions round their channels up to whole vectors in
/// memory of their own, which must have room for a multiple of 16.
WinogradTransforms find_winograd_transforms(int size, DType image);

}  // namespace castiron::cpu
