#include "tools/files/images.h"

#include <array>
#include <cmath>
#include <tuple>

#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "tools/files/picture_files.h"

namespace castiron {
namespace {

struct Layout {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  bool channels_first = true;
  std::vector<int64_t> shape;
};

Layout layout_of(const TensorInfo& input, const std::filesystem::path& path) {
  std::vector<int64_t> shape;
  for (const Axis& axis : input.axes) shape.push_back(axis.opt);
  const auto is_channels = [&](size_t back, int64_t count) { return shape.end()[-back] == count; };
  for (const bool must_be_fixed : {true, false}) {
    for (const auto& [back, count] : {std::pair{3, 3}, {1, 3}, {3, 1}, {1, 1}}) {
      if ((shape.size() != 3 && shape.size() != 4) || !is_channels(back, count) || contains(shape, 0))
        continue;
      if (must_be_fixed && input.axes.end()[-back].max != count) continue;
      if (shape.size() == 4) shape[0] = 1;
      const auto sides = shape.end() - (back == 3 ? 2 : 3);
      return {count, sides[0], sides[1], back == 3, shape};
    }
  }
  fail_invalid(
      "'{}' is a picture, but input '{}' has the shape {}, not NCHW or NHWC with 1 or 3 channels; give a "
      ".npy file",
      path.string(), input.name, shape_text(shape));
}

// The weights of the source pixels from `first` on. None for a place outside the picture.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

// Bilinear, with the triangle widened when shrinking, as in Pillow. The picture is resized from `source` to
// `resized` pixels, and then centred in `wanted`.
std::vector<Taps> taps_for(int64_t source, int64_t resized, int64_t wanted) {
  const double ratio = static_cast<double>(source) / static_cast<double>(resized);
  const double reach = std::max(ratio, 1.0);
  const auto offset = static_cast<int64_t>(std::rint(static_cast<double>(resized - wanted) / 2));
  std::vector<Taps> all(wanted);
  for (int64_t place = std::max<int64_t>(-offset, 0); place < std::min(wanted, resized - offset); ++place) {
    const double centre = (static_cast<double>(place + offset) + 0.5) * ratio;
    Taps& taps = all[place];
    taps.first = std::max<int64_t>(std::llround(centre - reach), 0);
    double total = 0;
    for (int64_t i = taps.first; i < std::min<int64_t>(std::llround(centre + reach), source); ++i)
      total += taps.weights.emplace_back(
          std::max(1 - std::abs(static_cast<double>(i) + 0.5 - centre) / reach, 0.0));
    for (float& weight : taps.weights) weight /= static_cast<float>(total);
  }
  return all;
}

std::array<int64_t, 2> resized_sides(int64_t height, int64_t width, const Layout& layout,
                                     const ImageOptions& options) {
  if (options.resize == ImageOptions::Resize::kStretch) return {layout.height, layout.width};
  const auto by = [&](int64_t to, int64_t from) {
    return std::array{std::max<int64_t>(height * to / from, 1), std::max<int64_t>(width * to / from, 1)};
  };
  const bool crops = options.resize == ImageOptions::Resize::kCrop;
  if (crops && options.shorter_side) return by(*options.shorter_side, std::min(height, width));
  const bool is_wider = width * layout.height > height * layout.width;
  return is_wider == crops ? by(layout.height, height) : by(layout.width, width);
}

void check_channel_values(const std::vector<double>& values, std::string_view what, const TensorInfo& input,
                          int64_t channels) {
  if (values.size() != 1 && std::ssize(values) != channels) {
    fail_invalid("the {} has {} values, but input '{}' has {} channel(s); give one value, or one for each",
                 what, values.size(), input.name, channels);
  }
}

}  // namespace

bool is_image_name(const std::filesystem::path& path) {
  return contains(std::array{".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pnm"},
                  lowercase(path.extension().string()));
}

Tensor read_image(const std::filesystem::path& path, const TensorInfo& input, const ImageOptions& options) {
  constexpr double kWhite = 255;
  const Layout layout = layout_of(input, path);
  const int64_t channels = layout.channels;
  check_channel_values(options.mean, "mean", input, channels);
  check_channel_values(options.scale, "scale", input, channels);
  const Picture picture = decode_picture(path, channels);
  const int64_t height = picture.height;
  const int64_t width = picture.width;

  const auto [new_height, new_width] = resized_sides(height, width, layout, options);
  const std::vector<Taps> rows = taps_for(height, new_height, layout.height);
  const std::vector<Taps> columns = taps_for(width, new_width, layout.width);
  Tensor result(DType::kF32, layout.shape);
  std::vector<float> line(width * channels);
  for (int64_t y = 0; y < layout.height; ++y) {
    std::ranges::fill(line, 0);
    const uint16_t* source = picture.samples.data() + rows[y].first * line.size();
    for (const float weight : rows[y].weights) {
      for (float& sum : line) sum += weight * static_cast<float>(*source++);
    }
    for (int64_t i = 0; i < layout.width * channels; ++i) {
      const int64_t x = i / channels;
      const int64_t channel = i % channels;
      const float* tap =
          &line[columns[x].first * channels + (options.bgr ? channels - 1 - channel : channel)];
      double pixel = 0;
      for (size_t k = 0; k < columns[x].weights.size(); ++k)
        pixel += columns[x].weights[k] * tap[k * channels];
      pixel = pixel * kWhite / static_cast<double>(picture.white);
      const double value = (pixel - options.mean[channel % options.mean.size()]) *
                           options.scale[channel % options.scale.size()];
      const int64_t place = layout.channels_first ? (channel * layout.height + y) * layout.width + x
                                                  : y * layout.width * channels + i;
      result.values<float>()[place] = static_cast<float>(is_float(input.dtype) ? value : std::rint(value));
    }
  }
  return converted(result, input.dtype);
}

Tensor tiled(const Tensor& picture, const TensorInfo& input) {
  constexpr size_t kBatchedRank = 4;
  std::vector<int64_t> shape = picture.shape();
  std::vector<int64_t> strides = dense_strides(shape);
  if (shape.size() == kBatchedRank) std::tie(shape[0], strides[0]) = std::pair(input.axes[0].opt, 0);
  return strided_copy(picture, shape, strides);
}

}  // namespace castiron
