#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "tools/reports/reports.h"

namespace castiron {
namespace {

std::string load_text(const LoadResult& load) {
  std::string text =
      fmt::format("\n{} stream{}, {} transfers\n", load.options.streams, load.options.streams == 1 ? "" : "s",
                  load.options.transfers ? "with" : "without");
  text += latency_text(statistics_of(load.latencies()), load.queries.size());
  if (load.options.transfers) {
    const auto median = [&](Period Query::* phase) { return statistics_of(load.lengths(phase)).median; };
    text += fmt::format("            upload {:.4g}, compute {:.4g}, download {:.4g}\n",
                        median(&Query::upload), median(&Query::compute), median(&Query::download));
  }
  return text + fmt::format("throughput  {:.1f} inferences/s\n", load.per_second());
}

double ratio(double a, double b) { return b > 0 ? a / b : 0; }

std::string rates_text(const KernelProfile& kernel, double total_ms) {
  const double ms = kernel.ms.median;
  return fmt::format("{:>9.1f} {:>5.1f}% {:>7.3g} {:>6.0f} {:>4.0f}%", 1000 * ms, 100 * ratio(ms, total_ms),
                     ratio(kernel.operations, ms) / 1e9, ratio(kernel.bytes, ms) / 1e6,
                     100 * ratio(kernel.roofline_ms(), ms));
}

std::string nodes_text(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 3;
  if (names.size() <= kMostShown) return join(names, ", ");
  return fmt::format("{} and {} more", join(std::span(names).first(kMostShown), ", "),
                     names.size() - kMostShown);
}

std::string kernels_text(const Profile& profile, double total_ms) {
  size_t tactic_width = 6;
  size_t size_width = 4;
  for (const KernelProfile& kernel : profile.kernels) {
    tactic_width = std::max(tactic_width, kernel.step.tactic.size());
    size_width = std::max(size_width, kernel.step.size.size());
  }
  std::string text =
      fmt::format("\n       us  share   Top/s   GB/s  roof bound    kernel          {:<{}}  {:<{}}  nodes\n",
                  "tactic", tactic_width, "size", size_width);
  for (const KernelProfile& kernel : profile.kernels) {
    const StepSummary& step = kernel.step;
    const std::string& where = step.device == profile.variant.device ? step.precision : step.device;
    text += fmt::format("{} {:<8} {:<15} {:<{}}  {:<{}}  {}{}\n", rates_text(kernel, total_ms),
                        kernel.bound(), step.kind + " " + where, step.tactic, tactic_width, step.size,
                        size_width, kernel.calls == 1 ? "" : fmt::format("({} calls) ", kernel.calls),
                        nodes_text(step.sources));
  }
  return text;
}

std::string kinds_text(const Profile& profile, double total_ms) {
  std::map<std::string, KernelProfile> sums;
  for (const KernelProfile& kernel : profile.kernels) {
    KernelProfile& sum = sums[kernel.step.kind];
    sum.calls += kernel.calls;
    sum.ms.median += kernel.ms.median;
    sum.operations += kernel.operations;
    sum.bytes += kernel.bytes;
    sum.memory_ms += kernel.roofline_ms();
  }
  std::string text = "\n";
  for (const auto& [kind, sum] : sums)
    text += fmt::format("{}          {} x {}\n", rates_text(sum, total_ms), sum.calls, kind);
  return text;
}

std::string profile_text(const Profile& profile) {
  const double total_ms = profile.sum([](const KernelProfile& kernel) { return kernel.ms.median; });
  std::string text = kernels_text(profile, total_ms) + kinds_text(profile, total_ms);
  text += fmt::format("\nkernels     {:.4g} ms (medians of {} runs)", total_ms, profile.runs);
  if (profile.overhead_ms > 0)
    text += fmt::format(", less {:.2f} us each for the events", 1000 * profile.overhead_ms);
  text += fmt::format("\nwork        {:.4g} Gop, {}\n", profile.operations() / 1e9,
                      bytes_text(static_cast<int64_t>(profile.bytes())));
  for (const auto& [device, peaks] : profile.peaks) {
    text += fmt::format("peak        {}: {:.0f} GB/s; Top/s {}\n", device, peaks.bytes_per_second / 1e9,
                        join(peaks.operations_per_second, ", ", [](const auto& rate) {
                          return fmt::format("{} {:.4g}", rate.first, rate.second / 1e12);
                        }));
  }
  return text + fmt::format("roofline    {:.4g} ms, {:.0f}% of the latency; arithmetic alone {:.4g} ms\n",
                            profile.roofline_ms(), 100 * ratio(profile.roofline_ms(), profile.whole_ms),
                            profile.arithmetic_ms());
}

}  // namespace

std::string text_report(const BenchReport& report) {
  const BenchmarkResult& alone = report.alone;
  std::string text = fmt::format("device      {}\n", alone.device);
  for (const auto& [name, shape] : alone.input_shapes)
    text += fmt::format("input       {}: {}\n", name, shape_text(shape));
  if (const auto& lengths = alone.state_lengths) {
    text += fmt::format("state       {}{} long before a step\n", lengths->first,
                        lengths->second != lengths->first ? fmt::format(" to {}", lengths->second) : "");
  }
  text += latency_text(alone.compute_ms, alone.iterations);
  text += fmt::format("throughput  {:.1f} inferences/s\n", 1000 / alone.compute_ms.mean);
  if (report.start_ms) text += fmt::format("start       {:.1f} ms to the first result\n", *report.start_ms);
  for (const LoadResult& load : report.loads) text += load_text(load);
  return report.profile ? text + profile_text(*report.profile) : text;
}

}  // namespace castiron
