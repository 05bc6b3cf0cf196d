#include "cli/exec/trtexec_flags.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/table.h"
#include "base/options/words.h"
#include "base/text.h"
#include "cli/exec/trtexec_other_flags.h"
#include "fusion/region.h"

namespace castiron::cli {
namespace {

using Flag = Flags::Flag;

// "a:1,'b:0':2". A name ends at the last colon.
std::vector<std::pair<std::string, std::string>> pairs_of(const Flag& flag) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string_view entry : split(flag.text(), ',')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string_view::npos || colon == 0)
      throw UsageError(fmt::format("{} takes NAME:VALUE, but got '{}'", flag.name, entry));
    std::string_view name = entry.substr(0, colon);
    if (name.size() > 2 && name.starts_with('\'') && name.ends_with('\''))
      name = name.substr(1, name.size() - 2);
    pairs.emplace_back(name, entry.substr(colon + 1));
  }
  return pairs;
}

NamedShapes shapes_of(const Flag& flag) {
  NamedShapes shapes;
  for (const auto& [name, text] : pairs_of(flag)) shapes[name] = parse_shape(text.empty() ? "scalar" : text);
  return shapes;
}

void take_shapes(Flags& flags, TrtexecRequest& request) {
  if (const auto flag = flags.take({"--shapes"})) request.shapes = shapes_of(*flag);
  if (const auto flag = flags.take({"--useProfile"})) request.profile = flag->count();
  int current = 0;
  for (const Flag& flag : flags.take_all({"--profile", "--minShapes", "--optShapes", "--maxShapes"})) {
    if (flag.name == "--profile") current = flag.count();
    if (flag.name == "--minShapes") request.profiles[current].min.merge(shapes_of(flag));
    if (flag.name == "--optShapes") request.profiles[current].opt.merge(shapes_of(flag));
    if (flag.name == "--maxShapes") request.profiles[current].max.merge(shapes_of(flag));
  }
  if (request.profiles.empty()) request.profiles[0].opt = request.shapes;
}

Precision layer_precision(const std::string& type) {
  for (const Precision each :
       {Precision::kFp32, Precision::kFp16, Precision::kBf16, Precision::kInt8, Precision::kFp8}) {
    if (type == name_of(each)) return each;
  }
  if (type == "int32") return Precision::kFp32;
  throw UsageError(fmt::format("--layerPrecisions: '{}' is not fp32, fp16, bf16, int32, int8 or fp8", type));
}

// The last override that matches a layer wins, so they are sorted: a bare *, other patterns, exact names.
void take_layer_precisions(Flags& flags, TrtexecRequest& request) {
  const bool obeys = contains(std::array{"prefer", "obey"}, flags.take_text({"--precisionConstraints"}));
  std::vector<LayerPrecision>& layers = request.compile.layer_precisions;
  std::vector<LayerPrecision> with_fp32_outputs;
  for (const Flag& flag : flags.take_all({"--layerPrecisions", "--layerOutputTypes"})) {
    if (!obeys) {
      request.warnings.push_back(ignored(flag.name, "it needs --precisionConstraints=prefer or obey"));
      continue;
    }
    for (const auto& [layer, type] : pairs_of(flag)) {
      if (flag.name == "--layerPrecisions") {
        layers.push_back({layer, layer_precision(type)});
      } else if (contains(split(type, '+'), "fp32")) {
        with_fp32_outputs.push_back({layer, Precision::kFp32});
      }
    }
  }
  std::ranges::stable_sort(layers, {}, [](const LayerPrecision& layer) {
    return std::pair(layer.pattern != "*", layer.pattern.find('*') == std::string::npos);
  });
  // Only an FP32 layer is sure to store its result in FP32. A narrower output type merely allows rounding.
  layers.insert(layers.end(), with_fp32_outputs.begin(), with_fp32_outputs.end());
}

void take_precision(Flags& flags, TrtexecRequest& request) {
  CompileOptions& options = request.compile;
  const bool is_strongly_typed = flags.take_switch("--stronglyTyped");
  for (const auto& [name, precision] : {std::pair{"--bf16", Precision::kBf16},
                                        {"--fp16", Precision::kFp16},
                                        {"--int8", Precision::kInt8},
                                        {"--best", Precision::kInt8},
                                        {"--fp8", Precision::kFp8}}) {
    if (!flags.take_switch(name)) continue;
    if (is_strongly_typed) {
      request.warnings.push_back(ignored(name, "with --stronglyTyped the model's own types decide"));
    } else {
      options.precision = precision;
    }
  }
  if (const auto mode = flags.take({"--sparsity"})) set_build_option(options, "sparsity", mode->text());
  request.allows_tf32 = !flags.take_switch("--noTF32");
  if (const auto cache = flags.take({"--calib"});
      cache && is_8_bit(options.precision.value_or(Precision::kFp32))) {
    options.calibration.cache = cache->text();
  } else if (cache) {
    request.warnings.push_back(ignored("--calib", "it needs --int8 or --fp8"));
  }
}

// A bare number is in MiB.
int64_t bytes_of_size(std::string_view text) {
  if (text.ends_with("iB")) text.remove_suffix(2);
  const size_t unit = text.empty() ? std::string_view::npos : std::string_view("BKMG").find(text.back());
  const bool has_unit = unit != std::string_view::npos;
  const double bytes =
      parse_number(text.substr(0, text.size() - (has_unit ? 1 : 0))) * std::pow(1024, has_unit ? unit : 2);
  return static_cast<int64_t>(std::clamp(bytes, 0.0, 0x1p60));
}

// Of the layouts that an entry allows, it takes the first that Castiron has.
IoFormat format_of(std::string_view flag, std::string_view entry) {
  const std::vector<std::string_view> parts = split(entry, ':');
  for (std::string_view layout : split(parts.back(), '+')) {
    if (layout.starts_with("dhwc")) layout.remove_prefix(1);
    if (layout != "chw" && layout != "hwc" && layout != "hwc8" && layout != "hwc16") continue;
    if (parts.size() == 1 || parts[0] == "bool") return parse_io_format(layout);
    return parse_io_format(fmt::format("{}:{}", parts[0], layout));
  }
  fail_unsupported("{}={} cannot be honoured: the layouts are chw, hwc, hwc8, hwc16, dhwc and dhwc8", flag,
                   entry);
}

std::vector<IoFormat> take_formats(Flags& flags, std::string_view name) {
  std::vector<IoFormat> formats;
  const std::string entries = flags.take_text({name});
  for (const std::string_view entry : entries.empty() ? std::vector<std::string_view>() : split(entries, ','))
    formats.push_back(format_of(name, entry));
  return formats;
}

void take_building(Flags& flags, TrtexecRequest& request) {
  CompileOptions& options = request.compile;
  if (const auto flag = flags.take({"--workspace"})) options.workspace = bytes_of_size(flag->text());
  for (const Flag& flag : flags.take_all({"--memPoolSize"})) {
    for (const auto& [pool, size] : pairs_of(flag)) {
      if (pool == "workspace") options.workspace = bytes_of_size(size);
      if (pool != "workspace")
        request.warnings.push_back(ignored("--memPoolSize=" + pool, "the only pool is the workspace"));
    }
  }
  if (const auto flag = flags.take({"--builderOptimizationLevel"}))
    options.effort = std::array{0, 1, 1, 2, 3, 3}.at(std::min(flag->count(), 5));
  for (const Flag& flag : flags.take_all({"--tacticSources"})) {
    for (const std::string_view source : split(flag.text(), ',')) {
      if (source == "+CUDNN") options.tactic_libraries.emplace_back("cudnn");
      if (source == "+CUBLAS_LT" || source == "+CUBLAS") options.tactic_libraries.emplace_back("cublaslt");
      if (source.size() < 3 || source.substr(1, 2) != "CU")
        request.warnings.push_back(
            ignored(fmt::format("--tacticSources={}", source), "the sources are CUBLAS_LT and CUDNN"));
    }
  }
  for (const Flag& flag : flags.take_all({"--plugin"})) options.plugins.emplace_back(flag.text());
  request.input_formats = take_formats(flags, "--inputIOFormats");
  request.output_formats = take_formats(flags, "--outputIOFormats");
}

void take_refitting(Flags& flags, TrtexecRequest& request) {
  request.strips_weights = flags.take({"--stripWeights", "--stripAllWeights", "--weightless"}).has_value();
  request.refit_model = flags.take_text({"--refitFromOnnx"});
  request.dumps_refit = flags.take_switch("--dumpRefit");
  request.times_refit = flags.take_switch("--timeRefit");
  request.compile.refittable =
      flags.take_switch("--refit") || request.strips_weights || !request.refit_model.empty();
}

void take_inference(Flags& flags, TrtexecRequest& request) {
  constexpr int kMostStreams = 256;
  request.skips_inference = flags.take({"--skipInference", "--buildOnly"}).has_value();
  if (const auto flag = flags.take({"--device"})) request.device = flag->count();
  if (const auto flag = flags.take({"--seed"})) request.seed = parse_seed(flag->text());
  request.maps_plan = flags.take_switch("--map");
  for (const Flag& flag : flags.take_all({"--loadInputs"})) {
    for (const auto& [name, file] : pairs_of(flag)) request.feeds.push_back({name, file});
  }
  if (const auto flag = flags.take({"--iterations"}))
    request.load.fewest_queries = std::max(flag->count(), 1);
  if (const auto flag = flags.take({"--warmUp"})) request.timing.warm_up_seconds = flag->number() / 1000;
  if (const auto flag = flags.take({"--duration"}))
    request.timing.duration_seconds = flag->number(-1) < 0 ? HUGE_VAL : flag->number();
  if (const auto flag = flags.take({"--infStreams", "--streams"}))
    request.load.streams = std::min(flag->count(1), kMostStreams);
  for (const Flag& flag : flags.take_all({"--noDataTransfers", "--includeDataTransfers"}))
    request.load.transfers = flag.name != "--noDataTransfers";
}

void take_reporting(Flags& flags, TrtexecRequest& request) {
  if (const auto flag = flags.take({"--avgRuns"})) request.runs_averaged = flag->count(1);
  if (const auto flag = flags.take({"--percentile"})) {
    request.percentiles.clear();
    for (const std::string_view word : split(flag->text(), ',')) {
      if (request.percentiles.emplace_back(Flag{flag->name, std::string(word)}.number()) > 100)
        throw UsageError(flag->word() + " is above 100");
    }
  }
  request.dumps_output = flags.take_switch("--dumpOutput");
  request.dumps_profile = flags.take_switch("--dumpProfile");
  request.dumps_layers = flags.take_switch("--dumpLayerInfo");
  request.times_loading = flags.take_switch("--timeDeserialize");
  request.export_times = flags.take_text({"--exportTimes"});
  request.export_output = flags.take_text({"--exportOutput"});
  request.export_profile = flags.take_text({"--exportProfile"});
  request.export_layers = flags.take_text({"--exportLayerInfo"});
}

}  // namespace

TrtexecRequest parse_trtexec(const std::vector<std::string>& words) {
  Flags flags(words, false);
  TrtexecRequest request{flags.take_text({"--onnx"}), flags.take_text({"--loadEngine"}),
                         flags.take_text({"--saveEngine"})};
  for (const auto take : {take_shapes, take_precision, take_layer_precisions, take_building, take_refitting,
                          take_inference, take_reporting})
    take(flags, request);
  for (const Flag& flag : flags.rest()) {
    if (const std::optional<std::string> warning = judge_other_flag(flag))
      request.warnings.push_back(*warning);
  }
  if (request.model.empty() == request.load_engine.empty())
    throw UsageError("give one of --onnx=MODEL and --loadEngine=PLAN");
  if (request.maps_plan && request.load_engine.empty()) throw UsageError("--map goes with --loadEngine=PLAN");
  return request;
}

}  // namespace castiron::cli
