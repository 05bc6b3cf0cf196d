#include "cli/commands.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "base/npy.h"
#include "base/tensor_summary.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/console.h"
#include "cli/request_files.h"
#include "cli/sources.h"
#include "compiler/compile_graph.h"
#include "frontends/import.h"
#include "ir/print.h"
#include "tools/files/fed_states.h"
#include "tools/reports/check_reports.h"
#include "tools/reports/reports.h"

namespace castiron::cli {
namespace {

namespace fs = std::filesystem;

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

void write_report(const Request& request, const Profile& kernels) {
  write_text(request.report, html_report(request.source.filename().string(), kernels));
}

// The device may be another machine's, and generated inputs may not suit the model.
Profile profile_if_possible(const Plan& plan, const CompileOptions& options) {
  constexpr double kSeconds = 0.2;
  try {
    const Engine engine(plan, engine_options(options));
    const NamedTensors inputs = with_sample_inputs(with_timed_states(engine.inputs(), engine), {});
    const double whole_ms = benchmark(engine, inputs, {kSeconds, kSeconds}).compute_ms.median;
    return profile(plan, engine_options(options), inputs, kSeconds, whole_ms);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kInternal) throw;
    print_note(fmt::format("note: the report has no times, because {}", error.what()));
    return list_kernels(plan);
  }
}

void save(const Plan& plan, const Request& request, std::chrono::steady_clock::time_point start) {
  plan.save(request.destination);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  print_note(fmt::format("wrote {} ({}) in {:.1f} s", request.destination.string(),
                         bytes_text(summarize(plan).file_bytes), taken.count()));
  if (!request.report.empty()) write_report(request, profile_if_possible(plan, request.compile));
  if (request.json) print_result(json_report(summarize(plan)));
}

void build(const Request& request) {
  if (is_plan(request.source)) {
    fail_invalid("'{}' is already a plan; give the model that it was built from", request.source.string());
  }
  const auto start = std::chrono::steady_clock::now();
  save(compile(request.source, options_of(request)), request, start);
}

void refit(const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const Plan plan = open_plan(request);
  if (const auto count = std::ranges::count(plan.weights(), true, &WeightInfo::is_missing); count > 0)
    print_note(fmt::format("warning: the plan still lacks {} weight(s); 'castiron inspect --json' names them",
                           count));
  save(plan, request, start);
}

void run(const Request& request) {
  const Feeds feeds(request.feeds, request.samples.images);
  const Engine engine = load(request, feeds).engine;
  const auto fetches = find_fetches(request, engine);
  const NamedTensors outputs = run_once(engine, read_feeds(feeds, engine));
  for (const auto& [name, path] : fetches) {
    AtomicFile file(path);
    write_npy(outputs.at(name), file);
    file.commit();
  }
  if (request.json) return print_result(json_report(outputs, request.fetches.empty()));
  if (!request.fetches.empty()) return;
  for (const TensorInfo& info : engine.outputs())
    print_result(tensor_summary(info.name, outputs.at(info.name)));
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
  const Feeds feeds(request.feeds, request.samples.images);
  const auto [plan, options, engine] = load(request, feeds);
  const NamedTensors fed = read_feeds(feeds, engine);
  const NamedTensors inputs = with_sample_inputs(inputs_to_generate(request, engine), fed);
  BenchReport report{benchmark_with_samples(engine, fed, inputs, request.benchmark)};
  if (request.load.streams > 1)
    report.loads.push_back(run_load(engine, inputs, request.benchmark, {.streams = request.load.streams}));
  if (request.load.transfers && engine.cuda_device()) {
    report.loads.push_back(run_load(engine, inputs, request.benchmark, request.load));
  } else if (request.load.transfers) {
    print_note("note: the CPU reads and writes the caller's memory, so there are no transfers to time");
  }
  if (request.times_start) report.start_ms = time_start([&] { return open_plan(request); }, options, inputs);
  if (request.profile || !request.report.empty()) {
    report.profile =
        profile(plan, options, inputs, std::min(request.benchmark.duration_seconds, kLongestProfile),
                report.alone.compute_ms.median);
  }
  if (!request.report.empty()) write_report(request, report.profile.value());
  if (!request.profile) report.profile.reset();
  print_result(request.json ? json_report(report) : text_report(report));
}

void inspect(const Request& request) {
  if (const std::optional<Plan> plan = load_if_plan(request)) {
    const PlanSummary summary = summarize(*plan);
    print_result(request.json ? json_report(summary) : text_report(summary, request.list_all));
    return;
  }
  const ModelSummary summary = inspect_model(request.source, import_options(options_of(request)));
  print_result(request.json ? json_report(summary) : text_report(summary, request.list_all));
  if (request.shows_graph && summary.graph)
    print_result("\n" + to_string(import_model(request.source, import_options(request.compile))));
}

}  // namespace

ExitStatus execute(const Request& request) {
  check_files(request);
  switch (request.command) {
    case Command::kBuild: build(request); break;
    case Command::kRefit: refit(request); break;
    case Command::kRun: run(request); break;
    case Command::kBench: bench(request); break;
    case Command::kInspect: inspect(request); break;
    case Command::kVerify: return verify(request);
    case Command::kCompare: compare(request); break;
    case Command::kSimplify:
    case Command::kExtract: rewrite(request); break;
    case Command::kReduce: reduce(request); break;
    case Command::kPasses: print_result(report_passes(request.json)); break;
  }
  return kDone;
}

}  // namespace castiron::cli
