// The flags and the log of TF-TRT's example script.
#include <array>
#include <chrono>
#include <cmath>
#include <fstream>

#include "base/error.h"
#include "base/options/words.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/exec/exec.h"
#include "compiler/build_files.h"
#include "tools/checks/comparison.h"
#include "tools/files/feeds.h"
#include "tools/files/images.h"
#include "tools/files/labels.h"
#include "tools/inspection/model_summary.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

struct Script {
  fs::path model, folder, image, labels;
  CompileOptions compile{.workspace = int64_t{2048} << 20};
  std::vector<Mode> modes;
  int batch = 128, loops = 100, predictions = 5;
  bool ids_start_at_one = false;
};

// The script's own names for the input and the output are taken only if the graph has them.
void take_node(Flags& flags, std::initializer_list<std::string_view> spellings, const Listing& listing,
               const std::string& usual, std::vector<std::string>& names) {
  const std::string given = flags.take_text(spellings);
  if (!given.empty() || std::ranges::count(listing.nodes, usual, &ListedNode::name) > 0)
    names = {given.empty() ? usual : given};
}

Script parse(const std::vector<std::string>& words) {
  Flags flags(words, true);
  const std::string saved = flags.take_text({"--savedmodel_dir", "-sd"});
  const std::string frozen = flags.take_text({"--frozen_graph", "-fg"});
  Script script{frozen.empty() ? saved : frozen, flags.take_text({"--output_dir", "-od"}),
                flags.take_text({"--image_file", "-if"}), flags.take_text({"--labels"})};
  if (script.labels.empty() && fs::exists("labellist.json")) script.labels = "labellist.json";
  for (const auto& [name, mode] : {std::pair{"--native", Mode()},
                                   {"--fp32", Precision::kFp32},
                                   {"--fp16", Precision::kFp16},
                                   {"--int8", Precision::kInt8}}) {
    if (flags.take_switch(name)) script.modes.push_back(mode);
  }
  if (const auto flag = flags.take({"--batch_size", "-bs"})) script.batch = flag->count(1);
  if (const auto flag = flags.take({"--num_loops", "-nl"})) script.loops = flag->count(2);
  if (const auto flag = flags.take({"--predictions_to_print", "-pp"})) script.predictions = flag->count();
  if (const auto flag = flags.take({"--workspace_size", "-ws"}))
    script.compile.workspace = int64_t{flag->count()} << 20;
  script.ids_start_at_one = flags.take_switch("--ids_are_one_indexed");
  const Listing listing = list_model(script.model);
  take_node(flags, {"--input_node", "-in"}, listing, "input_tensor", script.compile.inputs);
  take_node(flags, {"--output_node", "-on"}, listing, "softmax_tensor", script.compile.outputs);
  if (!flags.rest().empty())
    throw UsageError(
        fmt::format("TF-TRT's script has no flag {}; see 'castiron exec --help'", flags.rest()[0].name));
  if (script.modes.empty()) throw UsageError("give at least one of --native, --fp32, --fp16 and --int8");
  return script;
}

// The model's own shapes with the script's batch. Where a picture's sides are open, they are the script's.
void fix_shapes(Script& script) {
  constexpr int64_t kSide = 224;
  CompileOptions& options = script.compile;
  for (const TensorInfo& input :
       summarize(import_model(script.model, {.inputs = options.inputs, .outputs = options.outputs})).inputs) {
    std::vector<int64_t> shape;
    for (const Axis& axis : input.axes)
      shape.push_back(shape.empty()                                    ? script.batch
                      : axis.max != axis.min && input.axes.size() == 4 ? kSide
                                                                       : axis.opt);
    options.shapes.push_back({input.name, shape, shape, shape});
  }
}

// The script's pictures are the middle of ImageNet's crop, less its mean. Its random inputs are in [0, 1).
NamedTensors make_inputs(const Script& script, const std::vector<TensorInfo>& ports) {
  NamedTensors inputs = with_sample_inputs(ports, {});
  for (auto& [name, tensor] : inputs) {
    if (tensor.dtype() != DType::kF32) continue;
    for (float& element : tensor.values<float>()) element = (element + 1) / 2;
  }
  if (!script.image.empty()) {
    const TensorInfo& port = ports.at(0);
    ImageOptions images{ImageOptions::Resize::kCrop, std::nullopt, {123.68, 116.78, 103.94}};
    if (port.axes.size() == 4) images.shorter_side = port.axes[2].opt * 256 / 224;
    inputs[port.name] = tiled(read_image(script.image, port, images), port);
  }
  return inputs;
}

std::string record_of(const std::string& name, int batch, const std::vector<double>& seconds) {
  std::vector<double> speeds;
  std::array<std::vector<double>, 2> halves;
  for (const double each : seconds) {
    halves.at(speeds.size() % 2).push_back(each);
    speeds.push_back(batch / each);
  }
  const Statistics speed = statistics_of(speeds);
  const Statistics time = statistics_of(seconds);
  const auto count = static_cast<double>(seconds.size());
  double squares = 0;
  std::vector<double> deviations;
  for (const double each : speeds) {
    squares += (each - speed.mean) * (each - speed.mean);
    deviations.push_back(std::abs(each - speed.median));
  }
  return fmt::format(
      "\n{}\nnetwork: {},\t batchsize {}, steps {}\n  fps \tmedian: {:.1f}, \tmean: {:.1f}, \tuncertainty: "
      "{:.1f}, \tjitter: {:.1f}\n"
      "  latency \tmedian: {:.5f}, \tmean: {:.5f}, \t99th_p: {:.5f}, \t99th_uncertainty: {:.5f}\n",
      std::string(26, '='), name, batch, seconds.size(), speed.median, speed.mean,
      std::sqrt(squares / (count - 1) / count), 1.4826 * statistics_of(deviations).median, time.median,
      time.mean, time.p99, std::abs(statistics_of(halves[0]).p99 - statistics_of(halves[1]).p99));
}

std::vector<double> time_runs(Context& context, const NamedTensors& inputs, int loops) {
  constexpr int kWarmUps = 5;
  std::vector<double> seconds;
  for (int loop = -kWarmUps; loop < loops; ++loop) {
    const auto start = std::chrono::steady_clock::now();
    context.run(inputs);
    if (loop >= 0)
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

std::string predictions_text(const Script& script, const Tensor& scores,
                             std::span<const std::string> listed) {
  const auto classes = static_cast<size_t>(scores.size() / script.batch);
  std::vector<std::string> labels = labels_for(listed, classes);
  if (!script.ids_start_at_one && !labels.empty() && classes == labels.size() + 1) labels.emplace_back();
  return join(top_predictions(scores, labels, script.predictions), ", ", [&](const Prediction& each) {
    return each.label.empty() ? std::to_string(each.index - (script.ids_start_at_one ? 1 : 0))
                              : "'" + each.label + "'";
  });
}

}  // namespace

ExitStatus run_tf_trt(const std::vector<std::string>& words) {
  Script script = parse(words);
  const fs::path log_path = script.folder / "log.txt";
  Destinations destinations;
  destinations.reserve(log_path, "the log");
  protect_model(destinations, script.model);
  destinations.protect(script.image, "the picture");
  destinations.protect(script.labels, "the labels file");
  const std::vector<std::string> labels =
      script.labels.empty() ? std::vector<std::string>() : read_labels(script.labels);
  fix_shapes(script);
  script.compile.on_note = print_note;
  script.compile.on_progress = show_progress;
  if (!script.folder.empty()) fs::create_directories(script.folder);
  std::ofstream log(log_path, std::ios::app);
  const std::string file = fs::weakly_canonical(script.model).filename().string();
  std::string predictions = "Predictions:\n";
  for (const Mode& mode : script.modes) {
    CompileOptions options = script.compile;
    if (mode == Precision::kInt8)
      calibrate_for_timing(options,
                           [&](const std::vector<TensorInfo>& ports) { return make_inputs(script, ports); });
    const Engine engine(compile(script.model, options_for(mode, options, {})));
    const NamedTensors inputs = make_inputs(script, engine.inputs());
    Context context(engine);
    const std::string name = mode ? fmt::format("tftrt_{}_{}", name_of(mode), file) : "native_" + file;
    const std::string record = record_of(name, script.batch, time_runs(context, inputs, script.loops));
    if (!(log << record << std::flush))
      fail_invalid("cannot write '{}'; choose another --output_dir", log_path.string());
    print_result(record);
    predictions +=
        fmt::format("Precision: {} [{}]\n", mode ? name_of(mode) : "native",
                    predictions_text(script, context.run(inputs).at(engine.outputs().at(0).name), labels));
  }
  print_result("\n" + predictions);
  return kDone;
}

}  // namespace castiron::cli
