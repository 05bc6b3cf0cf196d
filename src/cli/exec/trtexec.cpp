#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"
#include "base/options/words.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/exec/exec.h"
#include "cli/exec/trtexec_reports.h"
#include "compiler/build_files.h"
#include "compiler/compile_graph.h"
#include "compiler/io_formats.h"
#include "plan/refitting.h"
#include "precision/layers.h"
#include "runtime/cuda/device.h"
#include "tools/checks/comparison.h"
#include "tools/files/raw_files.h"
#include "tools/inspection/model_summary.h"

namespace castiron::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// An exact name wins over a pattern. One that matches nothing is left for the compiler to name.
NamedShapes without_patterns(const NamedShapes& shapes, const Listing& listing) {
  NamedShapes result;
  for (const auto& [name, shape] : shapes) {
    bool matches = false;
    for (const ListedPort& input : listing.inputs) {
      if (name == input.name || !matches_wildcard(name, input.name)) continue;
      matches = true;
      if (!shapes.contains(input.name)) result[input.name] = shape;
    }
    if (!matches) result[name] = shape;
  }
  return result;
}

// As in trtexec, a missing opt shape is the max shape or else the min shape, and a missing min or max shape
// is the opt shape. merge() takes only the names that are missing.
void add_ranges(const ShapeProfile& profile, const Listing& listing, std::vector<ShapeRange>& ranges) {
  NamedShapes min = without_patterns(profile.min, listing);
  NamedShapes opt = without_patterns(profile.opt, listing);
  NamedShapes max = without_patterns(profile.max, listing);
  opt.merge(NamedShapes(max));
  opt.merge(NamedShapes(min));
  min.merge(NamedShapes(opt));
  max.merge(NamedShapes(opt));
  for (const auto& [name, shape] : opt) ranges.push_back({name, min.at(name), shape, max.at(name)});
}

// Files are raw bytes whatever their names, unless they are NumPy's or ONNX's.
Tensor read_input(const NamedFile& file, const TensorInfo& port) {
  if (is_numpy_file(file.path) || contains(std::array{".npy", ".npz", ".pb"}, file.path.extension()))
    return converted_for(port, read_tensor(file.path, file.name), log);
  return read_raw_tensor(file.path, port, RawShape::kUnboundedExtent);
}

// --shapes has the model's order of axes, whatever the formats of the `built` plan.
NamedTensors inputs_for(const TrtexecRequest& request, const CompileOptions& built,
                        std::vector<TensorInfo> ports) {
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
        for (const int64_t extent : callers_shape(built, port.name, shape))
          port.axes.push_back({"", extent, extent, extent});
      }
    }
  }
  NamedTensors fed;
  for (const NamedFile& file : request.feeds) {
    const TensorInfo* port = find_port(ports, file.name);
    if (port == nullptr) fail_invalid("--loadInputs names '{}', which is no input of the model", file.name);
    fed[port->name] = read_input(file, *port);
  }
  return with_sample_inputs(ports, std::move(fed));
}

Plan load_plan(const TrtexecRequest& request) {
  const std::filesystem::path& path = request.load_engine;
  const auto file = MappedFile::open(path, "plan");
  if (file->text().starts_with("ftrt") || file->text().starts_with("ptrt")) {
    fail_unsupported(
        "'{}' is a TensorRT engine, which only TensorRT can read; build a plan from its model with "
        "--onnx=MODEL --saveEngine=PLAN",
        path.string());
  }
  return request.maps_plan ? Plan::map(path) : Plan::load(path);
}

// The compiler keeps the FP32 layers of a model that also has 16-bit ones in FP32.
Precision own_precision(const TrtexecRequest& request, const CompileOptions& options) {
  ImportOptions import = import_options(options);
  import.on_note = nullptr;
  // An import takes one range for each input.
  import.shapes.clear();
  for (const ShapeRange& range : options.shapes) {
    if (std::ranges::count(import.shapes, range.input, &ShapeRange::input) == 0)
      import.shapes.push_back(range);
  }
  return stated_precision(import_model(request.model, import))
      .value_or(request.allows_tf32 ? Precision::kTf32 : Precision::kFp32);
}

template <class Port>
std::vector<IoFormat> formats_for(std::string_view flag, const std::vector<IoFormat>& formats,
                                  const std::vector<Port>& ports) {
  if (formats.size() > 1 && formats.size() != ports.size())
    fail_invalid("{} has {} entries for {} tensors; give one, or one for each", flag, formats.size(),
                 ports.size());
  std::vector<IoFormat> named;
  for (size_t i = 0; i < ports.size() && !formats.empty(); ++i)
    named.emplace_back(formats[i % formats.size()]).name = ports[i].name;
  return named;
}

void add_formats(std::string_view flag, const std::vector<IoFormat>& formats,
                 const std::vector<ListedPort>& ports, CompileOptions& options) {
  const std::vector<IoFormat> named = formats_for(flag, formats, ports);
  for (size_t i = 0; i < named.size(); ++i) {
    // TensorRT would scale it by its calibrated range.
    if (named[i].dtype == DType::kI8 && !ports[i].type.starts_with("int8")) {
      fail_unsupported(
          "{}=int8 cannot be honoured for '{}'; state its scale to castiron build, with --io-format and "
          "--io-scale",
          flag, ports[i].name);
    }
    options.io_formats.push_back(named[i]);
  }
}

Plan build(const TrtexecRequest& request, CompileOptions options) {
  const Listing listing = list_model(request.model);
  add_formats("--inputIOFormats", request.input_formats, listing.inputs, options);
  add_formats("--outputIOFormats", request.output_formats, listing.outputs, options);
  for (const auto& [number, profile] : request.profiles) add_ranges(profile, listing, options.shapes);
  options.on_note = [](const std::string& note) {
    note.starts_with("warning: ") ? warn(note.substr(note.find(' ') + 1)) : log(note);
  };
  options.on_progress = show_progress;
  if (std::string why_not; !options.precision && cuda::find_device(request.device.value_or(0), why_not))
    options.precision = own_precision(request, options);
  if (LayerPrecisions{options.precision.value_or(Precision::kFp32), options.layer_precisions}.quantized())
    calibrate_for_timing(
        options, [&](const std::vector<TensorInfo>& ports) { return inputs_for(request, options, ports); });
  const Clock::time_point start = Clock::now();
  Plan plan = compile(request.model, options);
  log(fmt::format("Engine built in {:g} sec.", seconds_since(start)));
  return plan;
}

Plan refitted(const Plan& plan, const std::filesystem::path& model, const CompileOptions& options) {
  return model.empty() ? plan : plan.refitted(read_weights(plan, model, options));
}

void report_refit(const Plan& plan) {
  for (const WeightInfo& weight : plan.weights()) {
    if (!weight.is_fixed)
      log(fmt::format("Refittable weight: {} {} {}", weight.name, name_of(weight.dtype),
                      shape_text(weight.shape)));
  }
}

// Weights that are as they were would cost nothing, so it times the way back from zeros.
void time_refit(Engine engine, const Plan& plan) {
  const WeightMap own = refittable_weights(plan.data());
  WeightMap zeros;
  for (const auto& [name, values] : own) zeros[name] = Tensor(values.dtype(), values.shape());
  engine.refit(zeros);
  const Clock::time_point start = Clock::now();
  engine.refit(own);
  log(fmt::format("Engine refitted in {:g} ms.", 1000 * seconds_since(start)));
}

// A plan that is loaded has the formats that it was built with.
void check_types(std::string_view flag, const std::vector<IoFormat>& formats,
                 const std::vector<TensorInfo>& ports) {
  for (const IoFormat& format : formats_for(flag, formats, ports)) {
    const DType own = find_port(ports, format.name)->dtype;
    if (format.dtype.value_or(own) == own) continue;
    fail_unsupported("{}={} cannot be honoured: '{}' is {} in the plan; build that with the flag", flag,
                     to_string(format), format.name, name_of(own));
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

void check_files(const TrtexecRequest& request) {
  Destinations destinations;
  for (const auto& [path, role] : {std::pair{request.save_engine, "the plan"},
                                   {request.export_times, "the times"},
                                   {request.export_output, "the outputs"},
                                   {request.export_profile, "the profile"},
                                   {request.export_layers, "the layers"}}) {
    if (!path.empty()) destinations.add(path, role);
  }
  check_build_files(request.load_engine.empty() ? request.model : request.load_engine, request.compile,
                    destinations);
  protect_model(destinations, request.refit_model);
  protect_tensor_files(destinations, request.feeds, "an input");
}

ExitStatus run(const TrtexecRequest& request) {
  for (const std::string& warning : request.warnings) warn(warning);
  const bool builds = request.load_engine.empty();
  check_files(request);
  CompileOptions options = request.compile;
  // Scripts pass --device=0 by habit, also where there is no GPU.
  if (request.device.value_or(0) > 0) options.device = fmt::format("cuda:{}", *request.device);
  const Plan plan =
      refitted(builds ? build(request, options) : load_plan(request), request.refit_model, options);
  const VariantSummary variant = chosen_variant(plan, request.profile);
  check_types("--inputIOFormats", request.input_formats, variant.inputs);
  check_types("--outputIOFormats", request.output_formats, variant.outputs);
  if (!request.save_engine.empty())
    (request.strips_weights ? plan.stripped() : plan).save(request.save_engine);
  if (request.dumps_refit) report_refit(plan);
  report_layers(request, variant);
  if (request.skips_inference && !request.times_loading && !request.times_refit) return kDone;
  if (!is_whole(plan.data()))
    fail_invalid("the plan is stripped of its weights; name its model with --refitFromOnnx");

  const Clock::time_point start = Clock::now();
  const EngineOptions placement = engine_options(options, request.seed);
  const Engine engine(plan, placement);
  log(fmt::format("Selected Device: {}\nEngine deserialized in {:g} sec.", engine.device_name(),
                  seconds_since(start)));
  if (request.times_refit) time_refit(engine, plan);
  if (request.times_loading || request.skips_inference) return kDone;
  for (const auto& [key, value] : plan.options()) {
    if (key == "io-format") set_option(options, key, value);
  }
  const NamedTensors inputs = inputs_for(request, options, variant.inputs);
  for (const auto& [name, tensor] : inputs)
    log(fmt::format("Input binding for {} with dimensions {} is created.", name, shape_text(tensor.shape())));
  const LoadResult load = run_load(engine, inputs, request.timing, request.load);
  report_times(request, load);
  if (request.dumps_output || !request.export_output.empty())
    report_outputs(request, engine.outputs(), Context(engine).run(inputs));
  if (request.dumps_profile || !request.export_profile.empty()) {
    report_profile(request, profile(plan, placement, inputs, std::min(request.timing.duration_seconds, 1.0),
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
