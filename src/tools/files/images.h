// Picture files as the inputs of a network.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

struct ImageOptions {
  /// kStretch fills the input. kCrop keeps the proportions and takes the middle; kFit keeps them and pads
  /// with black.
  enum class Resize : uint8_t { kStretch, kCrop, kFit };

  Resize resize = Resize::kStretch;
  /// With kCrop, the length that the shorter side gets first. By default the picture just covers the input.
  std::optional<int64_t> shorter_side;
  /// An element is (pixel - mean) * scale, where pixels go from 0 to 255. Each has one value, or one for each
  /// channel in the input's order.
  std::vector<double> mean{0}, scale{1};
  bool bgr = false;
};

/// Whether the name ends as a JPEG's, PNG's, BMP's, GIF's or PNM's does.
bool is_image_name(const std::filesystem::path& path);

/// The picture as a batch of one for `input`, whose last three axes are CHW or HWC with 1 or 3 channels. A
/// dynamic side takes the extent that the plan is tuned for.
Tensor read_image(const std::filesystem::path& path, const TensorInfo& input, const ImageOptions& options);

/// One picture as the whole batch that the input is tuned for.
Tensor tiled(const Tensor& picture, const TensorInfo& input);

}  // namespace castiron
