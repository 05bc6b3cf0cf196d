// Decodes picture files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace castiron {

struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  /// The sample that stands for full brightness.
  int64_t white = 0;
  /// In HWC order, with red first.
  std::vector<uint16_t> samples;
};

/// The picture as a viewer shows it: turned as its EXIF orientation says, and with all the bits of its
/// samples. `channels` is 1 for grey or 3 for RGB. An alpha channel is dropped.
Picture decode_picture(const std::filesystem::path& path, int64_t channels);

}  // namespace castiron
