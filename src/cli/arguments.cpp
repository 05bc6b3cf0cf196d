#include "cli/arguments.h"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <cmath>

#include "base/numeric.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/options.h"

namespace castiron::cli {
namespace {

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

// What depends on several flags, once all are read.
void finish(const CLI::App& command, Request& request) {
  const bool has_pictures = !request.samples.sources.empty() || !request.image.empty() ||
                            std::ranges::any_of(request.feeds, is_image_name, &NamedFile::path);
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() == 0) continue;
    if (option->get_group() == kModelGroup) request.model_flags.push_back(option->get_name());
    if (option->get_group() == kImageGroup && !has_pictures)
      throw CLI::RequiresError(option->get_name(), "--calibrate, or a picture to feed");
  }
  if (request.command == Command::kRefit && request.weight_files.empty() && request.lora.empty())
    throw CLI::RequiredError("--from or --lora");
  request.samples.on_note = print_note;
  if (!request.samples.sources.empty()) request.compile.samples = iterate_samples(request.samples);
}

void add_new_weights(CLI::App& app, Request& request, const std::string& flag) {
  add_repeatable(app, flag, "FILE",
                 "Take weights from the plan's model, or from a .safetensors or .npz file (repeatable)",
                 [&request](const std::string& word) { request.weight_files.emplace_back(word); });
  CLI::Option* lora =
      app.add_option("--lora", request.lora, "Merge a LoRA, as PEFT saves it")->type_name("PATH");
  add_word(app, "--lora-scale", "S", "Multiply the LoRA's own scale", [&request](const std::string& word) {
    request.lora_scale = parse_number(word);
  })->needs(lora);
}

CLI::App& add_command(CLI::App& app, Request& request, Command command, const std::string& name,
                      const std::string& help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  const bool takes_plans =
      contains(std::array{Command::kRun, Command::kBench, Command::kInspect, Command::kVerify}, command);
  if (command == Command::kRefit) {
    sub.add_option("PLAN", request.source, "A refittable plan")->type_name("")->required();
  } else if (command != Command::kPasses) {
    sub.add_option(takes_plans ? "FILE" : "MODEL", request.source,
                   takes_plans ? "A plan or a model" : "The model")
        ->type_name("")
        ->required();
  }
  if (contains(
          std::array{Command::kRun, Command::kBench, Command::kVerify, Command::kCompare, Command::kReduce},
          command)) {
    add_loading_option(sub, request, "seed");
  }
  if (takes_plans && command != Command::kInspect) {
    add_loading_option(sub, request, "map");
    add_new_weights(sub, request, "--weights-from");
  }
  sub.add_flag("--json", request.json, "Print one JSON object");
  sub.callback([&request, &sub, command] {
    request.command = command;
    finish(sub, request);
  });
  return sub;
}

void add_destination(CLI::App& app, Request& request, const std::string& flags, const std::string& what) {
  app.add_option(flags, request.destination, "The " + what + " to write")->type_name("FILE")->required();
}

void add_feeds(CLI::App& app, Request& request) {
  add_tensor_files(app, "--feed", "Read inputs from a file (repeatable); others are generated",
                   request.feeds);
}

void add_timing(CLI::App& app, Request& request) {
  add_feeds(app, request);
  add_seconds(app, "--duration", "Seconds to time for", request.benchmark.duration_seconds);
  add_seconds(app, "--warm-up", "Seconds to run before timing", request.benchmark.warm_up_seconds);
}

void add_report(CLI::App& app, Request& request) {
  app.add_option("--report", request.report, "Write a page with the graph, the profile and the memory")
      ->type_name("FILE.html");
}

void add_tolerance(CLI::App& app, Request& request) {
  add_word(app, "--tolerance", "E",
           "The largest relative error that is right; the default follows the precision",
           [&request](const std::string& word) { request.tolerance = parse_number(word); });
}

void add_main_commands(CLI::App& app, Request& request) {
  CLI::App& build = add_command(app, request, Command::kBuild, "build", "Compile a model to a plan");
  add_destination(build, request, "-o,--plan", "plan");
  add_report(build, request);
  add_compile_options(build, request);

  CLI::App& refit = add_command(app, request, Command::kRefit, "refit", "Give a plan other weights");
  add_destination(refit, request, "-o,--plan", "plan");
  add_new_weights(refit, request, "--from");
  for (const std::string_view key : {"plugin", "external-data"}) add_building_option(refit, request, key);

  CLI::App& run = add_command(app, request, Command::kRun, "run", "Run a plan or a model once");
  add_tensor_files(run, "--feed",
                   "Read inputs from a .npy, .npz, .pb or .bin file, or a picture (repeatable)",
                   request.feeds);
  add_bindings(run, "--fetch", "Write an output to a file (repeatable); with none, all are summarised",
               request.fetches);
  add_compile_options(run, request);

  CLI::App& bench = add_command(app, request, Command::kBench, "bench", "Time a plan or a model");
  add_timing(bench, request);
  bench.add_option("--streams", request.load.streams, "Also time this many contexts at once")
      ->type_name("N")
      ->check(CLI::Range(1, 256).description(""));
  bench.add_flag("--transfers", request.load.transfers, "Also time with copies to and from the GPU");
  bench.add_flag("--profile", request.profile, "Time each kernel, and compare it with its roofline");
  bench.add_flag("--start", request.times_start, "Also time loading the plan, up to its first result");
  add_report(bench, request);
  add_compile_options(bench, request);

  CLI::App& inspect = add_command(app, request, Command::kInspect, "inspect", "Describe a plan or a model");
  inspect.add_flag("--list", request.list_all, "List a plan's steps or a model's nodes")->excludes("--json");
  inspect.add_flag("--graph", request.shows_graph, "Also print the primitives that a model becomes")
      ->excludes("--json");
  add_import_options(inspect, request);
}

void add_checking_commands(CLI::App& app, Request& request) {
  CLI::App& verify = add_command(app, request, Command::kVerify, "verify",
                                 "Check a plan's results, and find the first wrong node");
  add_feeds(verify, request);
  add_tensor_files(verify, "--expect", "Compare with saved outputs, in place of the reference (repeatable)",
                   request.expected);
  verify.add_option("--model", request.model, "The model that a plan was built from")->type_name("MODEL");
  add_tolerance(verify, request);
  add_compile_options(verify, request);

  CLI::App& compare = add_command(app, request, Command::kCompare, "compare",
                                  "Show a model unoptimized, and in FP32, FP16 and INT8");
  add_timing(compare, request);
  compare.add_option("--image", request.image, "A picture for the first input")->type_name("FILE");
  compare.add_option("--labels", request.labels, "The classes' names, one a line or in JSON")
      ->type_name("FILE");
  add_count(compare, "--top", "How many predictions to show", request.top, 1000);
  add_compile_options(compare, request);
  compare.remove_option(compare.get_option("--precision"));
}

void add_editing_commands(CLI::App& app, Request& request) {
  for (CLI::App* each :
       {&add_command(app, request, Command::kSimplify, "simplify", "Fold, sort and tidy an ONNX model"),
        &add_command(app, request, Command::kExtract, "extract",
                     "Cut an ONNX model at --input and --output")}) {
    add_destination(*each, request, "-o", "model");
    add_import_options(*each, request);
  }
  CLI::App& reduce = add_command(app, request, Command::kReduce, "reduce",
                                 "Shrink a failing model to the few nodes that fail");
  add_destination(reduce, request, "-o", "model");
  reduce.add_flag("--verify", request.reduces_mismatch,
                  "Look for a wrong result, rather than a failed build");
  add_tolerance(reduce, request);
  reduce.add_flag("--anonymize", request.anonymizes, "Replace all names, weights and metadata");
  reduce.add_option("--fail-text", request.fail_text, "Count only a failure that prints this")
      ->type_name("TEXT");
  reduce.footer(
      "Words after -- are a command of your own that fails; {} in them stands for the model's file.");
  add_compile_options(reduce, request);
}

std::string suggestion(std::string_view word, std::span<const std::string> choices) {
  const std::string_view meant = closest_word(word, choices);
  return meant.empty() ? "" : fmt::format("; did you mean '{}'?", meant);
}

// A mistyped flag explains whatever else went wrong, so it comes first.
std::string problem_with(const CLI::App& command, const CLI::Error& error) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  for (const std::string& word : command.remaining()) {
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") && flag != "--" && !contains(flags, flag))
      return fmt::format("'{}' is not a flag of {}{}", flag, command.get_name(), suggestion(flag, flags));
  }
  return error.what();
}

std::string usage_error(const CLI::App* app, const CLI::Error& error) {
  if (const std::vector<CLI::App*> given = app->get_subcommands(); !given.empty()) {
    return fmt::format("error: {}\nSee 'castiron {} --help'.\n", problem_with(*given.front(), error),
                       given.front()->get_name());
  }
  const std::vector<std::string> unknown = app->remaining();
  if (unknown.empty()) return app->help();
  std::vector<std::string> commands;
  for (const CLI::App* each : app->get_subcommands({})) commands.push_back(each->get_name());
  return fmt::format("error: '{}' is not a command{}\n\n{}", unknown.front(),
                     suggestion(unknown.front(), commands), app->help());
}

}  // namespace

std::variant<Request, ExitStatus> parse_arguments(int count, const char* const* words) {
  Request request;
  CLI::App app("Compiles trained networks to plans, and runs them on NVIDIA GPUs and CPUs.", "castiron");
  app.set_version_flag("--version", "castiron " CASTIRON_VERSION);
  app.require_subcommand(1);
  app.failure_message(usage_error);
  add_main_commands(app, request);
  add_checking_commands(app, request);
  add_editing_commands(app, request);
  add_command(app, request, Command::kPasses, "passes", "List the passes that --disable-pass takes");
  // It has a parser of its own, and stands here for the help.
  app.add_subcommand("exec", "Take the command line of trtexec, or of TF-TRT's script");
  if (count > 1 && std::string_view(words[1]) == "reduce") {
    const auto* dashes = std::find(words, words + count, std::string_view("--"));
    request.user_command.assign(std::min(dashes + 1, words + count), words + count);
    count = static_cast<int>(dashes - words);
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }
  return request;
}

}  // namespace castiron::cli
