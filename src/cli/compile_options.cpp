#include "cli/options.h"
#include "cli/words.h"

namespace castiron::cli {
namespace {

ShapeRange parse_shape_range(const std::string& text) {
  const auto [name, value] = split_binding(text, "NAME=1x128 or NAME=MIN,OPT,MAX");
  const std::vector<std::string_view> shapes = split(value, ',');
  if (shapes.size() != 1 && shapes.size() != 3) {
    throw CLI::ValidationError(
        fmt::format("expected one shape (1x128) or three (1x1,1x128,8x512), but got '{}'", value));
  }
  return {name, parse_shape(shapes.front()), parse_shape(shapes[shapes.size() / 2]),
          parse_shape(shapes.back())};
}

void add_device_options(CLI::App& app, CompileOptions& options) {
  constexpr int kMostThreads = 4096;
  app.add_option("--device", options.device,
                 "auto, cpu, cuda, cuda:N; or cuda,cpu to build both into one plan")
      ->type_name("DEVICE")
      ->capture_default_str();
  add_count(app, "--threads", "CPU threads to run on and tune for; 0 takes every core", options.threads,
            kMostThreads);
}

}  // namespace

void add_import_options(CLI::App& app, CompileOptions& options) {
  add_list(app, "--plugin", "FILE.so", "A library of custom operators (repeatable)", options.plugins);
  app.option_defaults()->group(kModelGroup);
  add_repeatable(app, "--shape", "NAME=1x128|NAME=MIN,OPT,MAX",
                 "Fix an input's shape, or give its range and the shape to tune for (repeatable)",
                 [&options](const std::string& word) { options.shapes.push_back(parse_shape_range(word)); });
  add_list(app, "--input", "NAME", "Make this tensor an input (repeatable)", options.inputs);
  add_list(app, "--output", "NAME", "Make these tensors the outputs (repeatable)", options.outputs);
  add_repeatable(app, "--constant", "NAME=VALUE",
                 "Fix an input to a value, such as is_training=false (repeatable)",
                 [&options](const std::string& word) {
                   options.constants.push_back(split_binding(word, "NAME=VALUE"));
                 });
  app.add_option("--signature", options.signature, "The signature of a SavedModel")->type_name("KEY");
  add_list(app, "--tag", "TAG", "A tag of the graph to take from a SavedModel (repeatable)", options.tags);
}

void add_compile_options(CLI::App& app, Request& request) {
  CompileOptions& options = request.compile;
  add_device_options(app, options);
  add_import_options(app, options);
  add_precision_options(app, request);
  add_count(app, "--effort", "0 times nothing; 1 to 3 time more and more kernels", options.effort, 3);
  add_list(app, "--target", "sm_NN", "Build for this GPU in place of the machine's (repeatable)",
           options.targets);
  app.add_flag_callback(
      "--no-fallback", [&options] { options.allow_fallback = false; },
      "Refuse the build if any kernel of a GPU plan would run on the CPU");
  add_list(app, "--pin-to-cpu", "PATTERN", "Run these nodes on the CPU; * and ? are wildcards (repeatable)",
           options.pin_to_cpu);
  add_count(app, "--min-segment-size", "Fewer GPU kernels between two CPU segments run on the CPU too",
            options.min_segment_size, std::numeric_limits<int>::max());
  app.add_option_function<int64_t>(
         "--workspace", [&options](int64_t bytes) { options.workspace = bytes; },
         "The most scratch memory for one kernel, such as 64MiB")
      ->type_name("SIZE")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 60).description(""));
  add_repeatable(app, "--tactics", "LIBRARY[,LIBRARY]",
                 "Also time the kernels of cublaslt, cudnn or onednn; the plan then needs those that win",
                 [&options](const std::string& word) {
                   for (const std::string_view name : split(word, ','))
                     options.tactic_libraries.emplace_back(name);
                 });
  add_list(app, "--disable-pass", "NAME",
           "Leave out this pass, or all (repeatable); 'castiron passes' lists them", options.disabled_passes);
  app.add_option("--dump-graphs", request.graph_folder,
                 "Write the graph to this folder after each pass that changes it")
      ->type_name("FOLDER");
  app.add_option("--force-tactic", options.force_tactic, "Where tactics match this pattern, take one of them")
      ->type_name("PATTERN");
  app.add_flag_callback(
      "--no-dependent-launch", [&options] { options.dependent_launch = false; },
      "Start each GPU kernel only once the one before it has ended");
}

}  // namespace castiron::cli
