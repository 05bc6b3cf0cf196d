#include "compiler/tuning/tuner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "compiler/refit/packing_recipes.h"
#include "compiler/tuning/choose_offers.h"
#include "compiler/tuning/in_context.h"
#include "compiler/tuning/sparsity.h"
#include "compiler/tuning/streaming.h"
#include "fusion/directions.h"
#include "fusion/side_by_side.h"

namespace castiron {
namespace {

// So that a build holds each weight about once, as it came or as it is packed.
void drop_packed_constants(Region& region, std::span<const ChosenKernel> kernels) {
  std::vector<bool> is_read(region.operands.size());
  for (const ChosenKernel& chosen : kernels) {
    for (const Kernel::Buffer& buffer : chosen.kernel.buffers) {
      if (const int* operand = std::get_if<int>(&buffer)) is_read[*operand] = true;
    }
  }
  for (size_t i = 0; i < is_read.size(); ++i) {
    if (!is_read[i]) region.operands[i].constant.reset();
  }
  region.packed->clear();
}

// The measure of a region's size by which its kernels divide a range of shapes.
Dim result_size(const Region& region) {
  Dim size = 0;
  for (const Operand& operand : region.operands) size = operand.written ? size + operand.size : size;
  return size;
}

// One kernel for each run of shapes with the same winner. It gives way to the next between their sizes.
std::vector<ChosenKernel> build_kernels(const Region& whole, std::span<const OptShape> shapes,
                                        std::span<const std::string> winners, const Target& target) {
  const Dim size = result_size(whole);
  const auto size_at = [&](size_t shape) { return with_opt_shape(size, shapes[shape]).opt(); };
  std::vector<ChosenKernel> kernels;
  std::string weight_layout;
  Dim has_begun = 1;
  int64_t border = 0;
  for (size_t i = 0; i < winners.size(); ++i) {
    Dim has_ended = 0;
    if (i + 1 < winners.size()) {
      if (winners[i] == winners[i + 1] || size_at(i + 1) <= std::max(size_at(i), border)) continue;
      border = std::max(border, static_cast<int64_t>(std::sqrt(size_at(i)) * std::sqrt(size_at(i + 1))));
      has_ended = min(max(size - border, 0), 1);
    }
    const Region region = with_opt_shape(whole, shapes[i]);
    const std::vector<Tactic> tactics = target.tactics(region);
    const auto found = std::ranges::find(tactics, winners[i], &Tactic::name);
    ensure(found != tactics.end(), "equal regions have different tactics");
    kernels.push_back({winners[i], found->build(), has_begun - has_ended});
    has_begun = has_ended;
    weight_layout = found->weight_layout;
  }
  if (whole.streams) add_streaming_kernels(whole, weight_layout, target, kernels);
  return kernels;
}

// A tactic for each shape of one region. They agree in their layout if they can, so that the plan holds the
// weights once. That is the layout which loses the least against the best tactics.
std::vector<std::string> winners_of(std::span<const TimedRegion* const> shapes,
                                    const CompileOptions& options) {
  if (shapes.empty()) return {};
  for (const TimedRegion* timed : shapes) {
    if (!timed->candidates.empty()) continue;
    const Sources& sources = timed->region.sources;
    fail_invalid("{} needs more scratch memory than the workspace of {}; raise --workspace",
                 sources.empty() ? "a kernel" : sources[0]->to_string(),
                 bytes_text(options.workspace.value()));
  }
  const std::string* layout = nullptr;
  double least_loss = HUGE_VAL;
  for (const Tactic& candidate : shapes.back()->candidates) {
    double loss = 0;
    for (const TimedRegion* timed : shapes) {
      const Tactic* best = timed->best(&candidate.weight_layout);
      loss += best == nullptr ? HUGE_VAL : timed->time_of(*best) / timed->time_of(*timed->best());
    }
    if (loss < least_loss) std::tie(layout, least_loss) = std::pair(&candidate.weight_layout, loss);
  }
  std::vector<std::string> names;
  for (const TimedRegion* timed : shapes) names.push_back(timed->best(layout)->name);
  return names;
}

// For each job, a tactic for each of its shapes.
std::vector<std::vector<std::string>> choose_tactics(Schedule& schedule, std::span<const TuningJob> jobs,
                                                     std::span<const std::vector<const TimedRegion*>> timed,
                                                     const Target& target, const CompileOptions& options) {
  std::vector<std::vector<std::string>> winners;
  for (const std::vector<const TimedRegion*>& shapes : timed) winners.push_back(winners_of(shapes, options));
  // A trial plan has no state, and only the kernels that were timed.
  const auto streams = [](const TuningJob& job) { return job.region->streams; };
  if (!target.can_skip_kernels() || options.effort < 2 || !schedule.states.empty() ||
      std::ranges::any_of(jobs, streams))
    return winners;
  std::vector<Choice> choices;
  const auto own_shape = [&](size_t job) {
    return std::ranges::find(jobs[job].shapes, OptShape()) - jobs[job].shapes.begin();
  };
  for (size_t i = 0; i < jobs.size(); ++i) {
    choices.push_back(
        {jobs[i].region, timed[i][own_shape(i)], winners[i][own_shape(i)], timed[i].size() > 1});
  }
  revise_in_context(schedule, choices, target, options);
  for (size_t i = 0; i < jobs.size(); ++i) winners[i][own_shape(i)] = choices[i].tactic;
  return winners;
}

}  // namespace

RegionTimes choose_kernels(Schedule& schedule, int device, const Target& target,
                           const CompileOptions& options, ChosenKernels& chosen) {
  const bool spans_range = tunes_across_range(target, options);
  RegionTimings timings(target, options);
  if (device == 0) mark_streaming_regions(schedule, target, options.force_tactic);
  if (options.sparsity != Sparsity::kDisable && target.place() == fb::Place::Device)
    mark_sparse_regions(schedule);
  if (target.takes_offers()) take_faster_offers(schedule, target, timings, spans_range);
  if (target.runs_side_by_side()) group_independent_steps(schedule);
  if (target.place() == fb::Place::Device) alternate_directions(schedule);
  const std::vector<TuningJob> jobs = list_jobs(schedule, device, spans_range);
  std::vector<std::vector<const TimedRegion*>> timed;
  for (const TuningJob& job : jobs) timed.push_back(timings.add(job));
  timings.time_all();
  const std::vector<std::vector<std::string>> winners =
      choose_tactics(schedule, jobs, timed, target, options);
  RegionTimes times;
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (timed[i].empty()) continue;
    const TimedRegion& last = *timed[i].back();
    if (last.is_timed(*last.best())) times[jobs[i].region] = last.time_of(*last.best());
  }
  timings.clear();
  for (const TuningJob& job : jobs) chosen.try_emplace(job.region);
  run_in_parallel(
      jobs.size(),
      [&](size_t i) {
        const auto build = [&](const Region& region) {
          return build_kernels(region, jobs[i].shapes, winners[i], target);
        };
        drop_packed_constants(*jobs[i].region,
                              chosen.at(jobs[i].region) = build_with_recipes(*jobs[i].region, build));
      },
      [&](size_t done) { report_progress(options, "packing weights", done, jobs.size()); });
  std::vector<Kernel*> kernels;
  for (const TuningJob& job : jobs) {
    for (ChosenKernel& each : chosen.at(job.region)) kernels.push_back(&each.kernel);
  }
  target.compile(kernels,
                 [&](size_t done, size_t total) { report_progress(options, "compiling", done, total); });
  return times;
}

}  // namespace castiron
