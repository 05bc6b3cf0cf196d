#include "cli/arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "cli/options.h"

namespace castiron::cli {
namespace {

const std::string kModelGroup = "Options for a model";

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), shape.emplace_back());
    if (error != std::errc() || end != part.end() || shape.back() < 0) {
      throw CLI::ValidationError(fmt::format("'{}' is not a shape; write it as in 1x3x224x224", text));
    }
  }
  return shape;
}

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

void add_bindings(CLI::App& app, const std::string& flag, const std::string& help,
                  std::map<std::string, std::filesystem::path>& files) {
  add_repeatable(app, flag, "NAME=FILE.npy", help, [&files](const std::string& word) {
    const auto [name, file] = split_binding(word, "NAME=FILE.npy");
    if (!files.emplace(name, file).second)
      throw CLI::ValidationError(fmt::format("'{}' is given twice", name));
  });
}

void add_tensor_files(CLI::App& app, const std::string& flag, const std::string& help,
                      std::vector<NamedFile>& files) {
  add_repeatable(app, flag, "NAME=FILE|FILE", help, [&files](const std::string& word) {
    if (word.find('=') == std::string::npos) return files.push_back({"", word});
    const auto [name, file] = split_binding(word, "NAME=FILE");
    if (std::ranges::count(files, name, &NamedFile::name) > 0)
      throw CLI::ValidationError(fmt::format("'{}' is given twice", name));
    files.push_back({name, file});
  });
}

void add_seconds(CLI::App& app, const std::string& flag, const std::string& help, double& seconds) {
  const auto check = [](const std::string& word) {
    double value = 0;
    const bool valid = CLI::detail::lexical_cast(word, value) && std::isfinite(value) && value >= 0;
    return valid ? std::string() : fmt::format("'{}' is not a number of seconds", word);
  };
  app.add_option(flag, seconds, help)->type_name("S")->check(check)->capture_default_str();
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

void add_compile_options(CLI::App& app, CompileOptions& options) {
  add_device_options(app, options);
  add_import_options(app, options);
  add_precision_options(app, options);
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
  app.add_option("--force-tactic", options.force_tactic, "Where tactics match this pattern, take one of them")
      ->type_name("PATTERN");
  app.add_flag_callback(
      "--no-dependent-launch", [&options] { options.dependent_launch = false; },
      "Start each GPU kernel only once the one before it has ended");
}

CLI::App& add_command(CLI::App& app, Request& request, Command command, const std::string& name,
                      const std::string& help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  const bool builds = command == Command::kBuild;
  sub.add_option(builds ? "MODEL" : "FILE", request.source, builds ? "The model" : "A plan or a model")
      ->type_name("")
      ->required();
  sub.callback([&request, &sub, command] {
    request.command = command;
    for (const CLI::Option* option : sub.get_options()) {
      if (option->count() > 0 && option->get_group() == kModelGroup) {
        request.model_flags.push_back(option->get_name());
      }
    }
  });
  return sub;
}

void add_commands(CLI::App& app, Request& request) {
  CLI::App& build = add_command(app, request, Command::kBuild, "build", "Compile a model to a plan");
  build.add_option("-o,--plan", request.destination, "The plan to write")->type_name("PLAN")->required();
  add_compile_options(build, request.compile);

  CLI::App& run = add_command(app, request, Command::kRun, "run", "Run a plan or a model once");
  add_tensor_files(run, "--feed", "Read inputs from a .npy, .npz, .pb or .bin file (repeatable)",
                   request.feeds);
  add_bindings(run, "--fetch", "Write an output to a file (repeatable); with none, all are summarised",
               request.fetches);
  add_compile_options(run, request.compile);

  CLI::App& bench = add_command(app, request, Command::kBench, "bench", "Time a plan or a model");
  add_tensor_files(bench, "--feed", "Read inputs from a file (repeatable); others are generated",
                   request.feeds);
  add_seconds(bench, "--duration", "Seconds to time for", request.benchmark.duration_seconds);
  add_seconds(bench, "--warm-up", "Seconds to run before timing", request.benchmark.warm_up_seconds);
  bench.add_option("--streams", request.load.streams, "Also time this many contexts at once")
      ->type_name("N")
      ->check(CLI::Range(1, 256).description(""));
  bench.add_flag("--transfers", request.load.transfers, "Also time with copies to and from the GPU");
  bench.add_flag("--profile", request.profile, "Time each kernel, and compare it with its roofline");
  bench.add_flag("--start", request.times_start, "Also time loading the plan, up to its first result");
  bench.add_flag("--json", request.json, "Print one JSON object");
  add_compile_options(bench, request.compile);

  CLI::App& inspect = add_command(app, request, Command::kInspect, "inspect", "Describe a plan or a model");
  CLI::Option* json = inspect.add_flag("--json", request.json, "Print one JSON object");
  inspect.add_flag("--list", request.list_all, "List a plan's steps or a model's graph")->excludes(json);
  add_import_options(inspect, request.compile);
}

std::string usage_error(const CLI::App* app, const CLI::Error& error) {
  const std::vector<CLI::App*> commands = app->get_subcommands();
  if (!commands.empty()) {
    return fmt::format("error: {}\nSee 'castiron {} --help'.\n", error.what(), commands.front()->get_name());
  }
  const std::vector<std::string> unknown = app->remaining();
  return (unknown.empty() ? "" : fmt::format("error: '{}' is not a command\n\n", unknown.front())) +
         app->help();
}

}  // namespace

std::variant<Request, ExitStatus> parse_arguments(int count, const char* const* words) {
  Request request;
  CLI::App app("Compiles trained networks to plans, and runs them on NVIDIA GPUs and CPUs.", "castiron");
  app.set_version_flag("--version", "castiron " CASTIRON_VERSION);
  app.require_subcommand(1);
  app.failure_message(usage_error);
  add_commands(app, request);
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }
  return request;
}

}  // namespace castiron::cli
