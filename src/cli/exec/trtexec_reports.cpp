#include "cli/exec/trtexec_reports.h"

#include <fmt/chrono.h>

#include <cmath>
#include <numeric>

#include "base/options/words.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cli/console.h"
#include "tools/reports/json.h"

namespace castiron::cli {
namespace {

std::string prefix(char level) {
  return fmt::format("[{:%m/%d/%Y-%H:%M:%S}] [{}] ", fmt::localtime(std::time(nullptr)), level);
}

// A percentile is one of the samples, with no interpolation.
std::string spread_text(std::vector<double> samples, std::span<const double> percentiles) {
  std::ranges::sort(samples);
  const Statistics ms = statistics_of(samples);
  std::string text = fmt::format("min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", ms.min,
                                 ms.max, ms.mean, ms.median);
  for (const double percent : percentiles) {
    const auto excluded = static_cast<size_t>((1 - percent / 100) * static_cast<double>(samples.size()));
    text += fmt::format(", percentile({:g}%) = {:g} ms", percent,
                        samples[samples.size() - 1 - std::min(excluded, samples.size() - 1)]);
  }
  return text;
}

// Fast models make a million queries, so only the first averages are shown.
void log_trace(const TrtexecRequest& request, const LoadResult& load) {
  constexpr size_t kMostLines = 100;
  const auto runs = static_cast<size_t>(request.runs_averaged);
  log(fmt::format(
      "Timing trace has {} queries over {:g} s\n\n=== Trace details ===\nTrace averages of {} runs:",
      load.queries.size(), load.wall_ms() / 1000, runs));
  for (size_t line = 0; line < std::min(load.queries.size() / runs, kMostLines); ++line) {
    const LoadResult part{{}, {load.queries.data() + line * runs, load.queries.data() + (line + 1) * runs}};
    log(fmt::format("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)",
                    runs, statistics_of(part.lengths(&Query::compute)).mean,
                    statistics_of(part.latencies()).mean, statistics_of(part.lengths(&Query::enqueue)).mean));
  }
}

void warn_of_bottlenecks(const LoadResult& load) {
  const auto median = [&](Period Query::* phase) { return statistics_of(load.lengths(phase)).median; };
  const Statistics compute = statistics_of(load.lengths(&Query::compute));
  double squares = 0;
  for (const Query& query : load.queries) squares += std::pow(query.compute.length - compute.mean, 2);
  const double variation = 100 * std::sqrt(squares / static_cast<double>(load.queries.size())) / compute.mean;
  if (median(&Query::enqueue) > 0.8 * compute.median)
    warn("* Queuing an inference takes about as long as computing it, so the host may limit the throughput.");
  if (std::max(median(&Query::upload), median(&Query::download)) >= compute.median)
    warn("* A transfer takes longer than the computation; --noDataTransfers leaves them out.");
  if (variation > 2.5) warn(fmt::format("* The compute time varies by {:.3g}% of its mean.", variation));
  if (load.options.streams > 1)
    warn("* With several streams, inferences overlap and lengthen each other; go by the throughput.");
}

Json query_json(const Query& query) {
  return {{"startEnqMs", query.enqueue.start},     {"endEnqMs", query.enqueue.end()},
          {"startH2dMs", query.upload.start},      {"endH2dMs", query.upload.end()},
          {"startComputeMs", query.compute.start}, {"endComputeMs", query.compute.end()},
          {"startD2hMs", query.download.start},    {"endD2hMs", query.download.end()},
          {"h2dMs", query.upload.length},          {"computeMs", query.compute.length},
          {"d2hMs", query.download.length},        {"latencyMs", query.latency()}};
}

std::string layer_name(const StepSummary& step) {
  return step.sources.empty() ? step.kind : join(step.sources, " + ");
}

}  // namespace

void log(std::string_view text) {
  for (const std::string_view line : split(text, '\n'))
    print_result(fmt::format("{}{}\n", prefix('I'), line));
}

void warn(std::string_view text) { print_note(fmt::format("{}{}", prefix('W'), text)); }

void report_times(const TrtexecRequest& request, const LoadResult& load) {
  log_trace(request, load);
  log(fmt::format("\n=== Performance summary ===\nThroughput: {:g} qps", load.per_second()));
  log("Latency: " + spread_text(load.latencies(), request.percentiles));
  for (const auto& [title, phase] : {std::pair{"Enqueue Time", &Query::enqueue},
                                     {"H2D Latency", &Query::upload},
                                     {"GPU Compute Time", &Query::compute},
                                     {"D2H Latency", &Query::download}})
    log(fmt::format("{}: {}", title, spread_text(load.lengths(phase), request.percentiles)));
  const std::vector<double> compute = load.lengths(&Query::compute);
  log(fmt::format("Total Host Walltime: {:g} s\nTotal GPU Compute Time: {:g} s", load.wall_ms() / 1000,
                  std::reduce(compute.begin(), compute.end()) / 1000));
  warn_of_bottlenecks(load);
  if (!request.export_times.empty())
    write_text(request.export_times, text_of(array_of(load.queries, query_json), -1));
}

void report_outputs(const TrtexecRequest& request, const std::vector<TensorInfo>& ports,
                    const NamedTensors& outputs) {
  const Json json = array_of(ports, [&](const TensorInfo& port) {
    return Json{{"name", port.name},
                {"dimensions", shape_text(outputs.at(port.name).shape())},
                {"values", values_json(outputs.at(port.name))}};
  });
  if (!request.export_output.empty()) write_text(request.export_output, text_of(json, -1));
  if (!request.dumps_output) return;
  log("Output Tensors:");
  for (const TensorInfo& port : ports) {
    const Tensor& tensor = outputs.at(port.name);
    log(fmt::format("{}: ({})\n{}", port.name, shape_text(tensor.shape()),
                    join(to_doubles(tensor), " ", [](double value) { return fmt::format("{:g}", value); })));
  }
}

void report_profile(const TrtexecRequest& request, const Profile& profile) {
  const double total = profile.sum([](const KernelProfile& kernel) { return kernel.ms.mean; });
  Json json = Json::array({Json{{"count", profile.runs}}});
  std::string text = fmt::format(
      "\n=== Profile ({} iterations ) ===\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer",
      profile.runs);
  for (const KernelProfile& kernel : profile.kernels) {
    const double sum = kernel.ms.mean * static_cast<double>(profile.runs);
    const double share = 100 * kernel.ms.mean / total;
    json.push_back({{"name", layer_name(kernel.step)},
                    {"timeMs", sum},
                    {"averageMs", kernel.ms.mean},
                    {"medianMs", kernel.ms.median},
                    {"percentage", share}});
    text += fmt::format("\n{:11.2f} {:12.4f} {:12.4f} {:9.1f}   {}", sum, kernel.ms.mean, kernel.ms.median,
                        share, layer_name(kernel.step));
  }
  if (request.dumps_profile) log(text);
  if (!request.export_profile.empty()) write_text(request.export_profile, text_of(json));
}

void report_layers(const TrtexecRequest& request, const VariantSummary& variant) {
  if (request.dumps_layers) log("Layer Information:\n" + join(variant.steps, "\n", layer_name));
  if (request.export_layers.empty()) return;
  write_text(request.export_layers, text_of({{"Layers", array_of(variant.steps, [](const StepSummary& step) {
                                                return Json{{"Name", layer_name(step)},
                                                            {"LayerType", step.kind},
                                                            {"Precision", step.precision},
                                                            {"TacticName", step.tactic}};
                                              })}}));
}

}  // namespace castiron::cli
