#include <cmath>
#include <map>

#include "base/text.h"
#include "cli/console.h"
#include "cli/options.h"
#include "compiler/api/option_words.h"
#include "tools/files/sample_files.h"

namespace castiron::cli {
namespace {

template <class T>
T choose(const std::map<std::string, T>& choices, const std::string& word) {
  const auto found = choices.find(CLI::detail::to_lower(word));
  if (found != choices.end()) return found->second;
  throw CLI::ValidationError(fmt::format(
      "'{}' is not one of {}", word, join(choices, ", ", [](const auto& choice) { return choice.first; })));
}

std::vector<double> parse_numbers(const std::string& text) {
  std::vector<double> values;
  for (const std::string_view word : split(text, ',')) values.push_back(parse_number(word));
  return values;
}

void parse_method(const std::string& word, Calibration& calibration) {
  constexpr std::string_view kPercentile = "percentile:";
  const bool has_number = word.starts_with(kPercentile);
  calibration.method = parse_calibration_method(has_number ? "percentile" : word);
  if (has_number) calibration.percentile = parse_number(word.substr(kPercentile.size()));
}

void parse_resize(const std::string& word, ImageOptions& images) {
  using Resize = ImageOptions::Resize;
  constexpr std::string_view kCrop = "crop:";
  constexpr double kLongestSide = 1 << 16;
  const bool has_number = word.starts_with(kCrop);
  images.resize =
      choose<Resize>({{"stretch", Resize::kStretch}, {"crop", Resize::kCrop}, {"fit", Resize::kFit}},
                     has_number ? "crop" : word);
  if (!has_number) return;
  const double side = parse_number(word.substr(kCrop.size()));
  if (side < 1 || side > kLongestSide || side != std::floor(side))
    throw CLI::ValidationError(fmt::format("'{}' has no whole number of pixels, as crop:256 has", word));
  images.shorter_side = static_cast<int64_t>(side);
}

void add_sample_options(CLI::App& app, const std::shared_ptr<SampleFiles>& files, CompileOptions& options) {
  files->on_note = print_note;
  // CLI11 takes options in the order of their definition, so the pictures' come first.
  const std::array image_options{
      add_word(app, "--image-resize", "HOW",
               "Fit pictures to the input: stretch (default), crop, crop:256 or fit",
               [files](const std::string& word) { parse_resize(word, files->images); }),
      add_word(app, "--image-mean", "M[,M,M]", "Subtract this from pixels, which go from 0 to 255",
               [files](const std::string& word) { files->images.mean = parse_numbers(word); }),
      add_word(app, "--image-scale", "S[,S,S]", "Then multiply them by this, such as 1/255",
               [files](const std::string& word) { files->images.scale = parse_numbers(word); }),
      app.add_flag_callback(
          "--image-bgr", [files] { files->images.bgr = true; }, "Feed blue first, in place of red")};
  CLI::Option* calibrate = add_repeatable(
      app, "--calibrate", "[NAME=]PATH",
      "Typical inputs for INT8 and --max-error: .npy, .npz, or a folder of those or of pictures "
      "(repeatable)",
      [files, &options](const std::string& word) {
        files->sources.push_back(word);
        options.samples = iterate_samples(*files);
      });
  if (app.get_option_no_throw("--image") != nullptr) return;
  for (CLI::Option* option : image_options) option->needs(calibrate);
}

}  // namespace

void add_precision_options(CLI::App& app, Request& request) {
  CompileOptions& options = request.compile;
  add_word(app, "--precision", "NAME",
           "fp32 (default), tf32, fp16, bf16 or int8; inputs and outputs keep their types",
           [&options](const std::string& word) {
             options.precision = parse_precision(CLI::detail::to_lower(word));
           });
  add_repeatable(
      app, "--layer-precision", "PATTERN=NAME",
      "Another precision for these nodes; * and ? are wildcards (repeatable)",
      [&options](const std::string& word) {
        const auto [pattern, name] = split_binding(word, "PATTERN=PRECISION");
        options.layer_precisions.push_back({pattern, parse_precision(CLI::detail::to_lower(name))});
      });
  add_word(app, "--max-error", "E", "Raise layers until the relative error against FP32 is at most this",
           [&options](const std::string& word) { options.max_error = parse_number(word); });
  add_sample_options(app, request.samples, options);
  add_word(app, "--calibration-method", "NAME",
           "percentile (default), percentile:99.99, minmax, mse or entropy",
           [&options](const std::string& word) { parse_method(word, options.calibration); });
  add_word(app, "--calibration-cache", "FILE", "Read INT8's ranges from a cache in TensorRT's format",
           [&options](const std::string& word) { options.calibration.cache = word; });
  add_word(app, "--save-calibration", "FILE", "Write INT8's ranges to such a cache",
           [&options](const std::string& word) { options.calibration.save_cache = word; });
}

}  // namespace castiron::cli
