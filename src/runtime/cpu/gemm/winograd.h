// Winograd's 3x3 convolution. It computes a square patch of `size` 2 or 4 outputs from size + 2 inputs each
// way, with one multiplication for each of (size + 2)^2 points. Each way, the points are 0, then pairs of
// opposite numbers, and last infinity.
#pragma once

#include <algorithm>
#include <cstdint>

namespace castiron::cpu {

/// Size 4 has the pairs ±near and ±far, which lose far fewer bits than ±1 and ±2. Size 2 has ±1.
/// The weights in plans depend on these.
constexpr float kWinogradNear = 0.625F;
constexpr float kWinogradFar = 1.5F;

/// Along an axis of `outputs`.
constexpr int64_t count_patches(int64_t outputs, int64_t size, int64_t dilation) {
  return outputs / (size * dilation) * dilation + std::min(outputs % (size * dilation), dilation);
}

struct WinogradTransforms {
  /// From (size + 2)^2 `pixels` of `channels` elements to as many points, which lie `point_stride` apart.
  void (*to_points)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  /// From the points to size^2 pixels, which lie `pixel_stride` apart.
  void (*to_pixels)(const float* points, int64_t point_stride, int64_t channels, float* pixels,
                    int64_t pixel_stride);
};

/// For this processor's best instruction set. Both functions round their channels up to whole vectors in
/// memory of their own, which must have room for a multiple of 16.
WinogradTransforms find_winograd_transforms(int size);

}  // namespace castiron::cpu
