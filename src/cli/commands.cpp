#include "cli/commands.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/console.h"
#include "compiler/compile_graph.h"
#include "frontends/import.h"
#include "ir/print.h"
#include "tools/npy.h"
#include "tools/reports.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

/// Anything that does not start as a plan is left to the importer, which explains what is wrong with it.
bool is_plan(const fs::path& path) {
  std::error_code unreadable;
  return !fs::is_directory(path, unreadable) && looks_like_plan(MappedFile::open(path, "file")->bytes());
}

/// The plan that the request names, or none if it names a model.
std::optional<Plan> load_if_plan(const Request& request) {
  if (!is_plan(request.source)) return std::nullopt;
  if (!request.model_flags.empty()) {
    fail_invalid("'{}' is a finished plan, which {} cannot change; build it again from its model",
                 request.source.string(), join(request.model_flags, ", "));
  }
  return Plan::load(request.source);
}

/// Refuses now, rather than after a long build, a file that cannot be written or must not be.
void check_destination(const fs::path& destination, const fs::path& source) {
  if (destination.empty()) fail_invalid("the name of the file to write is empty; give one");
  std::error_code absent;
  if (fs::equivalent(destination, source, absent)) {
    fail_invalid("writing '{}' would replace the file being read; choose another name", destination.string());
  }
  // Opening and closing a pipe would end its reader.
  if (!fs::is_fifo(destination, absent)) const AtomicFile trial(destination);
}

Plan compile_aloud(const fs::path& model, CompileOptions options) {
  options.on_note = print_note;
  options.on_progress = show_progress;
  return compile(model, options);
}

/// A model is compiled for the shapes of the feeds, except where --shape says otherwise.
Plan compile_for_feeds(const Request& request, const Feeds& feeds) {
  CompileOptions options = request.compile;
  feeds.add_shapes(options.shapes);
  return compile_aloud(request.source, options);
}

struct Loaded {
  Plan plan;
  EngineOptions options;
  Engine engine{plan, options};
};

Loaded load(const Request& request, const Feeds& feeds) {
  const CompileOptions& given = request.compile;
  EngineOptions options{.device = given.device, .threads = given.threads, .plugins = given.plugins};
  if (const std::optional<Plan> plan = load_if_plan(request)) return {*plan, options};
  options.device = given.device.substr(0, given.device.find(','));
  return {compile_for_feeds(request, feeds), options};
}

void check_fetch_files(const Request& request) {
  std::set<fs::path> files;
  for (const auto& [name, path] : request.fetches) {
    check_destination(path, request.source);
    if (!fs::is_other(path) && !files.insert(fs::weakly_canonical(fs::absolute(path))).second) {
      fail_invalid("two outputs would be written to '{}'; give each --fetch its own file", path.string());
    }
  }
}

/// The file for each output, under the output's own name.
std::multimap<std::string, fs::path> find_fetches(const Request& request, const Engine& engine) {
  std::multimap<std::string, fs::path> files;
  for (const auto& [name, path] : request.fetches) {
    if (const TensorInfo* output = find_port(engine.outputs(), name)) {
      files.emplace(output->name, path);
      continue;
    }
    fail_invalid("there is no output '{}'; the outputs are {}. To fetch another tensor, build with --output",
                 name,
                 join(engine.outputs(), ", ", [](const TensorInfo& info) { return "'" + info.name + "'"; }));
  }
  return files;
}

void build(const Request& request) {
  if (is_plan(request.source)) {
    fail_invalid("'{}' is already a plan; give the model that it was built from", request.source.string());
  }
  check_destination(request.destination, request.source);
  const auto start = std::chrono::steady_clock::now();
  const Plan plan = compile_aloud(request.source, request.compile);
  plan.save(request.destination);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  print_note(fmt::format("wrote {} ({}) in {:.1f} s", request.destination.string(),
                         bytes_text(summarize(plan).file_bytes), taken.count()));
}

void run(const Request& request) {
  check_fetch_files(request);
  const Feeds feeds(request.feeds);
  const Engine engine = load(request, feeds).engine;
  const auto fetches = find_fetches(request, engine);
  const NamedTensors outputs = Context(engine).run(feeds.for_inputs(engine.inputs(), print_note));
  for (const auto& [name, path] : fetches) {
    AtomicFile file(path);
    write_npy(outputs.at(name), file);
    file.commit();
  }
  if (!request.fetches.empty()) return;
  for (const TensorInfo& info : engine.outputs()) print_result(text_report(info.name, outputs.at(info.name)));
}

/// A plan does not know how a model's inputs relate, so generated ones may not fit each other.
BenchmarkResult benchmark_with_samples(const Engine& engine, const NamedTensors& feeds,
                                       const NamedTensors& inputs, const BenchmarkOptions& options) {
  try {
    return benchmark(engine, inputs, options);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kInvalid || inputs.size() == feeds.size()) throw;
    std::vector<std::string> generated;
    for (const auto& [name, tensor] : inputs) {
      if (!feeds.contains(name))
        generated.push_back(fmt::format("'{}' {}", name, shape_text(tensor.shape())));
    }
    fail_invalid("{}\nThese inputs were generated; if they do not suit the model, give them with --feed: {}",
                 error.what(), join(generated, ", "));
  }
}

void bench(const Request& request) {
  constexpr double kLongestProfile = 1;
  if (request.times_start && !is_plan(request.source))
    fail_invalid("--start times the loading of a plan, but '{}' is not one; build it first",
                 request.source.string());
  const Feeds feeds(request.feeds);
  const auto [plan, options, engine] = load(request, feeds);
  const NamedTensors fed = feeds.for_inputs(engine.inputs(), print_note);
  const NamedTensors inputs = with_sample_inputs(engine.inputs(), fed);
  BenchReport report{benchmark_with_samples(engine, fed, inputs, request.benchmark)};
  if (request.load.streams > 1)
    report.loads.push_back(run_load(engine, inputs, request.benchmark, {.streams = request.load.streams}));
  if (request.load.transfers && engine.cuda_device()) {
    report.loads.push_back(run_load(engine, inputs, request.benchmark, request.load));
  } else if (request.load.transfers) {
    print_note("note: the CPU reads and writes the caller's memory, so there are no transfers to time");
  }
  if (request.times_start) report.start_ms = time_start(request.source, options, inputs);
  if (request.profile) {
    report.profile =
        profile(plan, options, inputs, std::min(request.benchmark.duration_seconds, kLongestProfile),
                report.alone.compute_ms.median);
  }
  print_result(request.json ? json_report(report) : text_report(report));
}

void inspect(const Request& request) {
  if (const std::optional<Plan> plan = load_if_plan(request)) {
    const PlanSummary summary = summarize(*plan);
    print_result(request.json ? json_report(summary) : text_report(summary, request.list_all));
    return;
  }
  ImportOptions options = import_options(request.compile);
  options.on_note = print_note;
  const Graph graph = import_model(request.source, options);
  const ModelSummary summary = summarize(graph);
  print_result(request.json ? json_report(summary) : text_report(summary));
  if (request.list_all) print_result("\n" + to_string(graph));
}

}  // namespace

void execute(const Request& request) {
  switch (request.command) {
    case Command::kBuild: return build(request);
    case Command::kRun: return run(request);
    case Command::kBench: return bench(request);
    case Command::kInspect: return inspect(request);
  }
}

}  // namespace castiron::cli
