#include "base/options/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/files.h"
#include "base/options/spelling.h"
#include "base/options/words.h"
#include "base/text.h"

namespace castiron {
namespace {

using enum Option::Kind;
using enum Option::Stage;
using Word = std::string_view;
using Words = std::vector<std::string>;

constexpr int kMostThreads = 4096;
// In the order of the enumerators.
constexpr std::array<Word, 4> kMethods = {"mse", "minmax", "entropy", "percentile"};

int count(Word word, int most) { return static_cast<int>(parse_count(word, most)); }

template <class T>
Words one(const T& value) {
  return {fmt::format("{}", value)};
}

template <class T>
Words if_set(const std::optional<T>& value) {
  return value ? one(*value) : Words();
}

template <class Pairs>
Words bindings(const Pairs& pairs) {
  Words words;
  for (const auto& [name, value] : pairs) words.push_back(fmt::format("{}={}", name, value));
  return words;
}

void add_shape(CompileOptions& options, Word word) {
  const auto [name, value] = split_binding(word, "NAME=1x128 or NAME=MIN,OPT,MAX");
  const std::vector<Word> shapes = split(value, ',');
  if (shapes.size() != 1 && shapes.size() != 3)
    throw UsageError(
        fmt::format("expected one shape (1x128) or three (1x1,1x128,8x512), but got '{}'", value));
  options.shapes.push_back({name, parse_shape(shapes.front()), parse_shape(shapes[shapes.size() / 2]),
                            parse_shape(shapes.back())});
}

Words shapes_text(const CompileOptions& options) {
  Words words;
  for (const auto& [name, min, opt, max] : options.shapes) {
    words.push_back(min == opt && opt == max ? fmt::format("{}={}", name, shape_text(opt))
                                             : fmt::format("{}={},{},{}", name, shape_text(min),
                                                           shape_text(opt), shape_text(max)));
  }
  return words;
}

void add_layer_precision(CompileOptions& options, Word word) {
  const auto [pattern, name] = split_binding(word, "PATTERN=PRECISION");
  options.layer_precisions.push_back({pattern, parse_precision(name)});
}

void add_layer_weights(CompileOptions& options, Word word) {
  const auto [pattern, name] = split_binding(word, "PATTERN=FORMAT");
  options.layer_weights.push_back({pattern, parse_weight_format(name)});
}

template <class Layer>
Words layers_text(const std::vector<Layer>& layers) {
  Words words;
  for (const auto& [pattern, choice] : layers)
    words.push_back(fmt::format("{}={}", pattern, name_of(choice)));
  return words;
}

void add_io_format(CompileOptions& options, Word word) {
  const auto [name, format] = split_binding(word, "NAME=TYPE:LAYOUT");
  options.io_formats.emplace_back(parse_io_format(format)).name = name;
}

Words io_formats_text(const CompileOptions& options) {
  Words words;
  for (const IoFormat& format : options.io_formats) words.push_back(format.name + "=" + to_string(format));
  return words;
}

IoValues io_values(Word word) {
  const auto [name, numbers] = split_binding(word, "NAME=NUMBERS");
  return {name, parse_numbers(numbers)};
}

Words io_values_text(const std::vector<IoValues>& entries) {
  Words words;
  for (const auto& [name, values] : entries)
    words.push_back(name + "=" + join(values, ",", [](double each) { return one(each)[0]; }));
  return words;
}

void add_state(CompileOptions& options, Word word) {
  const auto [output, input] = split_binding(word, "OUTPUT=INPUT");
  options.states.push_back({output, input});
}

void set_method(CompileOptions& options, Word word) {
  constexpr Word kWithNumber = "percentile:";
  const bool has_number = word.starts_with(kWithNumber);
  options.calibration.method =
      static_cast<Calibration::Method>(parse_choice(has_number ? "percentile" : word, kMethods));
  if (has_number) options.calibration.percentile = parse_number(word.substr(kWithNumber.size()));
}

Words method_text(const CompileOptions& options) {
  const Calibration& calibration = options.calibration;
  const bool has_number = calibration.method == Calibration::Method::kPercentile &&
                          calibration.percentile != Calibration().percentile;
  return has_number ? one(fmt::format("percentile:{}", calibration.percentile))
                    : one(kMethods.at(static_cast<size_t>(calibration.method)));
}

void add_range(CompileOptions& options, Word word) {
  const auto [name, magnitude] = split_binding(word, "TENSOR=MAGNITUDE");
  options.calibration.ranges[name] = parse_number(magnitude);
}

void add_libraries(CompileOptions& options, Word word) {
  for (const Word name : split(word, ',')) options.tactic_libraries.emplace_back(name);
}

constexpr std::array kOptions = {
    Option{.key = "device",
           .keyword = "device",
           .member = "device",
           .form = "DEVICE",
           .help = "auto, cpu, cuda, cuda:N; or cuda,cpu to build both into one plan",
           .set = [](CompileOptions& o, Word word) { o.device = word; },
           .get = [](const CompileOptions& o) { return one(o.device); },
           .set_for_loading = [](OpenOptions& o, Word word) { o.engine.device = word; }},
    Option{
        .key = "threads",
        .keyword = "threads",
        .member = "threads",
        .form = "N",
        .help = "CPU threads to run on and tune for; 0 takes every core",
        .set = [](CompileOptions& o, Word word) { o.threads = count(word, kMostThreads); },
        .get = [](const CompileOptions& o) { return one(o.threads); },
        .set_for_loading = [](OpenOptions& o, Word word) { o.engine.threads = count(word, kMostThreads); }},
    Option{.key = "plugin",
           .keyword = "plugins",
           .member = "plugins",
           .kind = kList,
           .stage = kImport,
           .form = "FILE.so",
           .help = "A library of custom operators",
           .set = [](CompileOptions& o, Word word) { o.plugins.emplace_back(word); },
           .set_for_loading = [](OpenOptions& o, Word word) { o.engine.plugins.push_back(path_of(word)); }},
    Option{.key = "seed",
           .keyword = "seed",
           .member = "seed",
           .form = "N",
           .help = "Make the numbers that random operators draw repeatable",
           .set_for_loading = [](OpenOptions& o, Word word) { o.engine.seed = parse_seed(word); }},
    Option{.key = "map",
           .keyword = "map",
           .member = "map",
           .kind = kSwitch,
           .help = "Map the plan's file instead of reading it; it must not be overwritten in place meanwhile",
           .set_for_loading = [](OpenOptions& o, Word word) { o.map = parse_switch(word); }},
    Option{.key = "shape",
           .keyword = "shapes",
           .member = "shapes",
           .kind = kBindings,
           .stage = kImport,
           .form = "NAME=1x128|NAME=MIN,OPT,MAX",
           .help = "Fix the shape of an input or a named axis, or give its range and the shape to tune for; "
                   "* and ? are wildcards",
           .set = add_shape,
           .get = shapes_text},
    Option{.key = "input",
           .keyword = "inputs",
           .member = "inputs",
           .kind = kList,
           .stage = kImport,
           .form = "NAME",
           .help = "Make this tensor an input",
           .set = [](CompileOptions& o, Word word) { o.inputs.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.inputs; }},
    Option{.key = "output",
           .keyword = "outputs",
           .member = "outputs",
           .kind = kList,
           .stage = kImport,
           .form = "NAME",
           .help = "Make these tensors the outputs",
           .set = [](CompileOptions& o, Word word) { o.outputs.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.outputs; }},
    Option{
        .key = "constant",
        .keyword = "constants",
        .member = "constants",
        .kind = kBindings,
        .stage = kImport,
        .form = "NAME=VALUE",
        .help = "Fix an input to a value, such as is_training=false",
        .set = [](CompileOptions& o, Word word) { o.constants.push_back(split_binding(word, "NAME=VALUE")); },
        .get = [](const CompileOptions& o) { return bindings(o.constants); }},
    Option{
        .key = "state",
        .keyword = "states",
        .member = "states",
        .kind = kBindings,
        .form = "OUT=IN",
        .help = "Keep output OUT in the context, and feed it to IN in the next run; a * in both pairs many",
        .set = add_state,
        .get = [](const CompileOptions& o) { return bindings(o.states); }},
    Option{.key = "signature",
           .keyword = "signature",
           .member = "signature",
           .stage = kImport,
           .form = "KEY",
           .help = "The signature of a SavedModel",
           .set = [](CompileOptions& o, Word word) { o.signature = word; },
           .get = [](const CompileOptions& o) { return one(o.signature); }},
    Option{.key = "tag",
           .keyword = "tags",
           .member = "tags",
           .kind = kList,
           .stage = kImport,
           .form = "TAG",
           .help = "A tag of the graph to take from a SavedModel",
           .set = [](CompileOptions& o, Word word) { o.tags.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.tags; }},
    Option{.key = "external-data",
           .keyword = "external_data",
           .member = "external_data",
           .form = "FOLDER",
           .help = "Where the model's files of weights are, if not beside it",
           .set = [](CompileOptions& o, Word word) { o.external_data = word; }},
    Option{.key = "io-format",
           .keyword = "io_formats",
           .member = "io_formats",
           .kind = kBindings,
           .form = "NAME=TYPE:LAYOUT",
           .help = "Take an input or give an output in another type or layout, such as fp16 or uint8:hwc",
           .set = add_io_format,
           .get = io_formats_text},
    Option{.key = "io-mean",
           .keyword = "io_means",
           .member = "io_means",
           .kind = kBindings,
           .form = "NAME=M[,M,M]",
           .help = "Subtract this from an input, or add it to an output",
           .set = [](CompileOptions& o, Word word) { o.io_means.push_back(io_values(word)); },
           .get = [](const CompileOptions& o) { return io_values_text(o.io_means); }},
    Option{.key = "io-scale",
           .keyword = "io_scales",
           .member = "io_scales",
           .kind = kBindings,
           .form = "NAME=S[,S,S]",
           .help = "Then multiply an input by this; an output is first divided by it",
           .set = [](CompileOptions& o, Word word) { o.io_scales.push_back(io_values(word)); },
           .get = [](const CompileOptions& o) { return io_values_text(o.io_scales); }},
    Option{.key = "precision",
           .keyword = "precision",
           .member = "precision",
           .form = "NAME",
           .help = "fp32 (default), tf32, fp16, bf16, int8 or fp8; inputs and outputs keep their types",
           .set = [](CompileOptions& o, Word word) { o.precision = parse_precision(word); },
           .get = [](const CompileOptions& o) { return o.precision ? one(name_of(*o.precision)) : Words(); }},
    Option{.key = "layer-precision",
           .keyword = "layer_precisions",
           .member = "layer_precisions",
           .kind = kBindings,
           .form = "PATTERN=NAME",
           .help = "Another precision for these nodes; * and ? are wildcards",
           .set = add_layer_precision,
           .get = [](const CompileOptions& o) { return layers_text(o.layer_precisions); }},
    Option{.key = "weights",
           .keyword = "weights",
           .member = "weights",
           .form = "FORMAT",
           .help = "Store the weights of GEMMs and embeddings as int8, int4 or fp8; it needs no calibration",
           .set = [](CompileOptions& o, Word word) { o.weights = parse_weight_format(word); },
           .get = [](const CompileOptions& o) { return one(name_of(o.weights)); }},
    Option{.key = "layer-weights",
           .keyword = "layer_weights",
           .member = "layer_weights",
           .kind = kBindings,
           .form = "PATTERN=FORMAT",
           .help = "Another format, or float, for the weights of these nodes; * and ? are wildcards",
           .set = add_layer_weights,
           .get = [](const CompileOptions& o) { return layers_text(o.layer_weights); }},
    Option{
        .key = "sparsity",
        .keyword = "sparsity",
        .member = "sparsity",
        .form = "MODE",
        .help =
            "disable (default); enable, for weights with the 2:4 pattern; or force, which prunes all to it",
        .set = [](CompileOptions& o, Word word) { o.sparsity = parse_sparsity(word); },
        .get = [](const CompileOptions& o) { return one(name_of(o.sparsity)); }},
    Option{.key = "max-error",
           .keyword = "max_error",
           .member = "max_error",
           .form = "E",
           .help = "Raise layers until the relative error against FP32 is at most this",
           .set = [](CompileOptions& o, Word word) { o.max_error = parse_number(word); },
           .get = [](const CompileOptions& o) { return if_set(o.max_error); }},
    Option{.key = "calibrate",
           .keyword = "calibrate",
           .member = "samples",
           .kind = kSamples,
           .form = "[NAME=]PATH",
           .help =
               "Typical inputs for 8 bits, --weights and --max-error: .npy, .npz, or a folder of those or "
               "of pictures"},
    Option{.key = "calibration-method",
           .keyword = "calibration_method",
           .member = "calibration.method",
           .form = "NAME",
           .help = "percentile (default), percentile:99.99, minmax, mse or entropy",
           .set = set_method,
           .get = method_text},
    Option{.key = "calibration-cache",
           .keyword = "calibration_cache",
           .member = "calibration.cache",
           .form = "FILE",
           .help = "Read the ranges for 8 bits from a cache in TensorRT's format",
           .set = [](CompileOptions& o, Word word) { o.calibration.cache = word; }},
    Option{.key = "calibration-range",
           .keyword = "calibration_ranges",
           .member = "calibration.ranges",
           .kind = kBindings,
           .form = "TENSOR=MAGNITUDE",
           .help = "Give one tensor's range for 8 bits",
           .set = add_range,
           .get = [](const CompileOptions& o) { return bindings(o.calibration.ranges); }},
    Option{.key = "save-calibration",
           .keyword = "save_calibration",
           .member = "calibration.save_cache",
           .form = "FILE",
           .help = "Write the ranges for 8 bits to a cache in TensorRT's format",
           .set = [](CompileOptions& o, Word word) { o.calibration.save_cache = word; }},
    Option{.key = "refittable",
           .keyword = "refittable",
           .member = "refittable",
           .kind = kSwitch,
           .help = "Let 'castiron refit' and the runtime replace the plan's weights",
           .set = [](CompileOptions& o, Word word) { o.refittable = parse_switch(word); },
           .get = [](const CompileOptions& o) { return one(o.refittable); }},
    Option{.key = "strip-weights",
           .keyword = "strip_weights",
           .member = "strip_weights",
           .kind = kSwitch,
           .help = "Make the plan refittable, and leave its weights out until it is refitted or loaded",
           .set = [](CompileOptions& o, Word word) { o.strip_weights = parse_switch(word); },
           .get = [](const CompileOptions& o) { return one(o.strip_weights); }},
    Option{.key = "effort",
           .keyword = "effort",
           .member = "effort",
           .form = "N",
           .help = "0 times nothing; 1 to 3 time more and more kernels",
           .set = [](CompileOptions& o, Word word) { o.effort = count(word, 3); },
           .get = [](const CompileOptions& o) { return one(o.effort); }},
    Option{.key = "target",
           .keyword = "targets",
           .member = "targets",
           .kind = kList,
           .form = "sm_NN",
           .help = "Build for this GPU in place of the machine's; compute_NN is for it and all later ones",
           .set = [](CompileOptions& o, Word word) { o.targets.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.targets; }},
    Option{.key = "no-fallback",
           .keyword = "allow_fallback",
           .member = "allow_fallback",
           .kind = kNegation,
           .help = "Refuse the build if any kernel of a GPU plan would run on the CPU",
           .set = [](CompileOptions& o, Word word) { o.allow_fallback = !parse_switch(word); },
           .get = [](const CompileOptions& o) { return one(!o.allow_fallback); }},
    Option{.key = "pin-to-cpu",
           .keyword = "pin_to_cpu",
           .member = "pin_to_cpu",
           .kind = kList,
           .form = "PATTERN",
           .help = "Run these nodes on the CPU; * and ? are wildcards",
           .set = [](CompileOptions& o, Word word) { o.pin_to_cpu.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.pin_to_cpu; }},
    Option{.key = "min-segment-size",
           .keyword = "min_segment_size",
           .member = "min_segment_size",
           .form = "N",
           .help = "Fewer GPU kernels between two CPU segments run on the CPU too",
           .set = [](CompileOptions& o, Word word) { o.min_segment_size = count(word, INT_MAX); },
           .get = [](const CompileOptions& o) { return one(o.min_segment_size); }},
    Option{.key = "workspace",
           .keyword = "workspace",
           .member = "workspace",
           .form = "SIZE",
           .help = "The most scratch memory for one kernel, such as 64MiB",
           .set = [](CompileOptions& o, Word word) { o.workspace = parse_size(word); },
           .get = [](const CompileOptions& o) { return if_set(o.workspace); }},
    Option{.key = "tactics",
           .keyword = "tactics",
           .member = "tactic_libraries",
           .kind = kList,
           .form = "LIBRARY[,LIBRARY]",
           .help = "Also time the kernels of cublaslt, cudnn or onednn; the plan then needs those that win",
           .set = add_libraries,
           .get = [](const CompileOptions& o) { return o.tactic_libraries; }},
    Option{.key = "disable-pass",
           .keyword = "disabled_passes",
           .member = "disabled_passes",
           .kind = kList,
           .form = "NAME",
           .help = "Leave out this pass, or all; 'castiron passes' lists them",
           .set = [](CompileOptions& o, Word word) { o.disabled_passes.emplace_back(word); },
           .get = [](const CompileOptions& o) { return o.disabled_passes; }},
    Option{.key = "dump-graphs",
           .keyword = "dump_graphs",
           .member = "graph_folder",
           .form = "FOLDER",
           .help = "Write the graph to this folder after each pass that changes it",
           .set = [](CompileOptions& o, Word word) { o.graph_folder = word; }},
    Option{.key = "force-tactic",
           .keyword = "force_tactic",
           .member = "force_tactic",
           .form = "PATTERN",
           .help = "Where tactics match this pattern, take one of them",
           .set = [](CompileOptions& o, Word word) { o.force_tactic = word; },
           .get = [](const CompileOptions& o) { return one(o.force_tactic); }},
    Option{.key = "no-overflow-check",
           .keyword = "overflow_check",
           .member = "overflow_check",
           .kind = kNegation,
           .help = "Let a value that FP16 cannot hold become infinite, rather than fail the run",
           .set = [](CompileOptions& o, Word word) { o.overflow_check = !parse_switch(word); },
           .get = [](const CompileOptions& o) { return one(!o.overflow_check); }},
    Option{.key = "no-dependent-launch",
           .keyword = "dependent_launch",
           .member = "dependent_launch",
           .kind = kNegation,
           .help = "Start each GPU kernel only once the one before it has ended",
           .set = [](CompileOptions& o, Word word) { o.dependent_launch = !parse_switch(word); },
           .get = [](const CompileOptions& o) { return one(!o.dependent_launch); }},
};

// Calls the setter that `member` names, of the option `key`.
template <class Options, class Setter>
void apply(Setter Option::* member, Options& options, Word key, Word value) {
  const Option* option = find_option(key);
  if (option != nullptr && option->kind == kSamples)
    throw UsageError(spelled("samples are not text; give them with --calibrate"));
  if (option == nullptr || option->*member == nullptr) {
    Words keys;
    for (const Option& each : kOptions) {
      if (each.*member != nullptr) keys.emplace_back(each.key);
    }
    const Word meant = closest_word(key, keys);
    throw UsageError(fmt::format(
        "there is no option '{}'; {}", key,
        meant.empty() ? "the options are " + join(keys, ", ") : fmt::format("did you mean '{}'?", meant)));
  }
  try {
    (option->*member)(options, value);
  } catch (const UsageError& error) {
    std::string name = spelled(fmt::format("--{}", key));
    if (name.ends_with('=')) name.pop_back();
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace

std::span<const Option> option_table() { return kOptions; }

const Option* find_option(std::string_view key) {
  const auto* found = std::ranges::find(kOptions, key, &Option::key);
  return found != kOptions.end() ? found : nullptr;
}

void set_build_option(CompileOptions& options, std::string_view key, std::string_view value) {
  apply(&Option::set, options, key, value);
}

void set_option(OpenOptions& options, std::string_view key, std::string_view value) {
  apply(&Option::set_for_loading, options, key, value);
}

std::vector<std::pair<std::string, std::string>> changed_options(const CompileOptions& options) {
  std::vector<std::pair<std::string, std::string>> changed;
  for (const Option& option : kOptions) {
    if (option.get == nullptr || option.get(options) == option.get({})) continue;
    for (std::string& value : option.get(options)) changed.emplace_back(option.key, std::move(value));
  }
  return changed;
}

}  // namespace castiron
