#include <array>
#include <cmath>

#include "base/text.h"
#include "cli/options.h"

namespace castiron::cli {
namespace {

void parse_resize(const std::string& word, ImageOptions& images) {
  // In the order of the enumerators.
  constexpr std::array<std::string_view, 3> kWays = {"stretch", "crop", "fit"};
  constexpr std::string_view kCrop = "crop:";
  constexpr double kLongestSide = 1 << 16;
  const bool has_number = word.starts_with(kCrop);
  images.resize = static_cast<ImageOptions::Resize>(parse_choice(has_number ? "crop" : word, kWays));
  if (!has_number) return;
  const double side = parse_number(word.substr(kCrop.size()));
  if (side < 1 || side > kLongestSide || side != std::floor(side))
    throw UsageError(fmt::format("'{}' has no whole number of pixels, as crop:256 has", word));
  images.shorter_side = static_cast<int64_t>(side);
}

}  // namespace

void add_image_options(CLI::App& app, Request& request) {
  ImageOptions& images = request.samples.images;
  for (CLI::Option* option : {
           add_word(app, "--image-resize", "HOW",
                    "Fit pictures to the input: stretch (default), crop, crop:256 or fit",
                    [&images](const std::string& word) { parse_resize(word, images); }),
           add_word(app, "--image-mean", "M[,M,M]", "Subtract this from pixels, which go from 0 to 255",
                    [&images](const std::string& word) { images.mean = parse_numbers(word); }),
           add_word(app, "--image-scale", "S[,S,S]", "Then multiply them by this, such as 1/255",
                    [&images](const std::string& word) { images.scale = parse_numbers(word); }),
           app.add_flag("--image-bgr", images.bgr, "Feed blue first, in place of red"),
       })
    option->group(kImageGroup);
}

}  // namespace castiron::cli
