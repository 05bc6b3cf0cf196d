#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/exec/exec.h"
#include "cli/exec/trtexec_reports.h"
#include "cli/sources.h"
#include "runtime/cuda/device.h"
#include "tools/contest.h"
#include "tools/listing.h"

namespace castiron::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// An exact name wins over a pattern. One that matches nothing is left for the compiler to name.
std::vector<ShapeRange> without_patterns(const std::vector<ShapeRange>& ranges, const Listing& listing) {
  std::vector<ShapeRange> result;
  for (const ShapeRange& range : ranges) {
    bool matches = false;
    for (const ListedEnd& input : listing.inputs) {
      if (range.input == input.name || !matches_wildcard(range.input, input.name)) continue;
      matches = true;
      if (std::ranges::count(ranges, input.name, &ShapeRange::input) == 0)
        result.push_back({input.name, range.min, range.opt, range.max});
    }
    if (!matches) result.push_back(range);
  }
  return result;
}

// Files are raw bytes whatever their names, unless they are NumPy's.
NamedTensors inputs_for(const TrtexecRequest& request, std::vector<TensorInfo> ports) {
  for (const bool exact : {false, true}) {
    for (const auto& [name, shape] : request.shapes) {
      const auto matches = [&](const TensorInfo& port) {
        return port.answers_to(name) || matches_wildcard(name, port.name);
      };
      if (std::ranges::none_of(ports, matches))
        fail_invalid("--shapes names '{}', which is no input of the model", name);
      for (TensorInfo& port : ports) {
        if (exact ? !port.answers_to(name) : !matches(port)) continue;
        port.axes.clear();
        for (const int64_t extent : shape) port.axes.push_back({"", extent, extent, extent});
      }
    }
  }
  NamedTensors fed;
  for (const NamedFile& file : request.feeds) {
    const TensorInfo* port = find_port(ports, file.name);
    if (port == nullptr) fail_invalid("--loadInputs names '{}', which is no input of the model", file.name);
    fed[port->name] = file.path.extension() == ".npy"
                          ? converted_for(*port, read_tensor(file.path, file.name), log)
                          : read_raw_tensor(file.path, *port);
  }
  return with_sample_inputs(ports, std::move(fed));
}

Plan load_plan(const std::filesystem::path& path) {
  const auto file = MappedFile::open(path, "plan");
  if (file->text().starts_with("ftrt") || file->text().starts_with("ptrt")) {
    fail_unsupported(
        "'{}' is a TensorRT engine, which only TensorRT can read; build a plan from its model with "
        "--onnx=MODEL --saveEngine=PLAN",
        path.string());
  }
  return Plan::load(path);
}

Plan build(const TrtexecRequest& request, CompileOptions options) {
  const Listing listing = list_model(request.model);
  options.shapes = without_patterns(options.shapes, listing);
  options.on_note = [](const std::string& note) {
    note.starts_with("warning: ") ? warn(note.substr(note.find(' ') + 1)) : log(note);
  };
  options.on_progress = show_progress;
  if (std::string why_not; !options.precision && cuda::find_device(request.device.value_or(0), why_not))
    options.precision = listing.has_half_weights ? Precision::kFp16
                        : request.allows_tf32    ? Precision::kTf32
                                                 : Precision::kFp32;
  if (options.precision == Precision::kInt8 ||
      std::ranges::count(options.layer_precisions, Precision::kInt8, &LayerPrecision::precision) > 0)
    calibrate_for_timing(options,
                         [&](const std::vector<TensorInfo>& ports) { return inputs_for(request, ports); });
  const Clock::time_point start = Clock::now();
  Plan plan = compile(request.model, options);
  log(fmt::format("Engine built in {:g} sec.", seconds_since(start)));
  return plan;
}

void check_types(std::string_view flag, const std::vector<std::string>& types,
                 const std::vector<TensorInfo>& ports) {
  if (types.size() > 1 && types.size() != ports.size())
    fail_invalid("{} has {} entries for {} tensors; give one, or one for each", flag, types.size(),
                 ports.size());
  const std::map<std::string, std::string_view> spellings{
      {"fp32", "float32"}, {"fp16", "float16"}, {"bf16", "bfloat16"}};
  for (size_t i = 0; i < ports.size() && !types.empty(); ++i) {
    const std::string& type = types[i % types.size()];
    if ((spellings.contains(type) ? spellings.at(type) : type) == name_of(ports[i].dtype)) continue;
    fail_unsupported(
        "{}={} cannot be honoured: '{}' is {} in the model, and keeps that type; drop the flag, or cast it "
        "in the model",
        flag, type, ports[i].name, name_of(ports[i].dtype));
  }
}

// Each range of shapes is a variant for each device.
VariantSummary chosen_variant(const Plan& plan, size_t number) {
  std::vector<VariantSummary> variants = summarize(plan).variants;
  std::erase_if(variants, [first = variants[0].architecture](const VariantSummary& each) {
    return each.architecture != first;
  });
  if (number >= variants.size())
    fail_invalid("--useProfile={}, but the plan has {} range(s) of shapes", number, variants.size());
  return variants[number];
}

ExitStatus run(const TrtexecRequest& request) {
  for (const std::string& warning : request.warnings) warn(warning);
  const bool builds = request.load_engine.empty();
  for (const auto& path : {request.save_engine, request.export_times, request.export_output,
                           request.export_profile, request.export_layers}) {
    if (!path.empty()) check_destination(path, builds ? request.model : request.load_engine);
  }
  CompileOptions options = request.compile;
  // Scripts pass --device=0 by habit, also where there is no GPU.
  if (request.device.value_or(0) > 0) options.device = fmt::format("cuda:{}", *request.device);
  const Plan plan = builds ? build(request, options) : load_plan(request.load_engine);
  const VariantSummary variant = chosen_variant(plan, request.profile);
  check_types("--inputIOFormats", request.input_types, variant.inputs);
  check_types("--outputIOFormats", request.output_types, variant.outputs);
  if (!request.save_engine.empty()) plan.save(request.save_engine);
  report_layers(request, variant);
  if (request.skips_inference && !request.times_loading) return kDone;

  const Clock::time_point start = Clock::now();
  const Engine engine(plan, engine_options(options));
  log(fmt::format("Selected Device: {}\nEngine deserialized in {:g} sec.", engine.device_name(),
                  seconds_since(start)));
  if (request.times_loading) return kDone;
  const NamedTensors inputs = inputs_for(request, variant.inputs);
  for (const auto& [name, tensor] : inputs)
    log(fmt::format("Input binding for {} with dimensions {} is created.", name, shape_text(tensor.shape())));
  const LoadResult load = run_load(engine, inputs, request.timing, request.load);
  report_times(request, load);
  if (request.dumps_output || !request.export_output.empty())
    report_outputs(request, engine.outputs(), Context(engine).run(inputs));
  if (request.dumps_profile || !request.export_profile.empty()) {
    report_profile(request, profile(plan, engine_options(options), inputs,
                                    std::min(request.timing.duration_seconds, 1.0),
                                    statistics_of(load.lengths(&Query::compute)).median));
  }
  return kDone;
}

}  // namespace

ExitStatus run_trtexec(const std::vector<std::string>& words) {
  const auto mark = [&](std::string_view state) {
    print_result(fmt::format("&&&& {} TensorRT.trtexec [Castiron " CASTIRON_VERSION "] # castiron exec {}\n",
                             state, join(words, " ")));
  };
  mark("RUNNING");
  const ExitStatus status = guarded([&] { return run(parse_trtexec(words)); });
  mark(status == kDone ? "PASSED" : "FAILED");
  return status;
}

}  // namespace castiron::cli
