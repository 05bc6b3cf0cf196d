#include "compiler/tuning/choose_offers.h"

#include <algorithm>
#include <cmath>

#include "fusion/spans/offers.h"

namespace castiron {
namespace {

// For each region, its timings at each shape.
using Timings = std::vector<std::vector<const TimedRegion*>>;

struct Comparison {
  Block* block = nullptr;
  Offer offer;
  Timings before, after;
  double gain = 0;
};

// None unless all are timed.
std::optional<double> total_time(const Timings& timings, size_t shape) {
  double total = 0;
  for (const std::vector<const TimedRegion*>& shapes : timings) {
    const TimedRegion& timed = *shapes[std::min(shape, shapes.size() - 1)];
    if (timed.candidates.empty() || !timed.is_timed(*timed.best())) return std::nullopt;
    total += timed.time_of(*timed.best());
  }
  return total;
}

constexpr double kUntimedGain = 1e-9;

// Positive if the offer should be taken: the part of the time that it saves, over all shapes.
double gain_of(const Comparison& comparison) {
  const auto any = [](const Timings& timings, const auto& test) {
    return std::ranges::any_of(timings,
                               [&](const auto& shapes) { return std::ranges::any_of(shapes, test); });
  };
  const auto is_forced = [](const TimedRegion* timed) { return timed->is_forced; };
  if (any(comparison.after, [](const TimedRegion* timed) { return timed->candidates.empty(); })) return 0;
  if (any(comparison.before, is_forced) != any(comparison.after, is_forced))
    return any(comparison.after, is_forced) ? 1 : 0;
  // Nor may an offer take a layer away from the tactics that are forced.
  const auto count_unforced = [](const Timings& timings) {
    return std::ranges::count_if(timings, [](const auto& shapes) {
      return !shapes[0]->is_forced && !std::holds_alternative<LoopProgram>(shapes[0]->region.work);
    });
  };
  if (any(comparison.before, is_forced) &&
      count_unforced(comparison.after) > count_unforced(comparison.before))
    return 0;
  double gain = 0;
  const size_t shapes = comparison.after[0].size();
  for (size_t shape = 0; shape < shapes; ++shape) {
    const std::optional<double> before = total_time(comparison.before, shape);
    const std::optional<double> after = total_time(comparison.after, shape);
    if (!before || !after) return comparison.offer.is_promising ? kUntimedGain : 0;
    gain += (1 - *after / *before) / static_cast<double>(shapes);
  }
  return gain;
}

std::vector<Block*> blocks_of(Schedule& schedule) {
  std::vector<Block*> blocks{&schedule.main};
  for_each_step_to_edit(schedule.main, [&](Step& step) {
    if (auto* loop = std::get_if<LoopStep>(&step.work)) blocks.push_back(&loop->body);
    if (auto* branch = std::get_if<IfStep>(&step.work))
      blocks.insert(blocks.end(), {&branch->then_block, &branch->else_block});
  });
  // Editing a block moves those within it, so they come first.
  std::ranges::reverse(blocks);
  return blocks;
}

// The new regions are tuned at the shapes of those that they replace.
Comparison compare(Block& block, Offer offer, const std::map<const Region*, TuningJob>& jobs,
                   RegionTimings& timings) {
  Comparison comparison{&block};
  TuningJob shared;
  for (const int place : offer.replaced) {
    const TuningJob& job = jobs.at(&std::get<Region>(block.steps[place].work));
    shared.can_time = shared.can_time && job.can_time;
    if (job.shapes.size() > shared.shapes.size()) shared.shapes = job.shapes;
    comparison.before.push_back(timings.add(job, true));
  }
  for (auto& [place, region] : offer.regions)
    comparison.after.push_back(timings.add({&region, shared.can_time, shared.shapes}, true));
  comparison.offer = std::move(offer);
  return comparison;
}

// Where regions stream, a kernel less is always a gain, so nothing is timed.
Comparison accept_if_streamed(Block& block, Offer offer, const Target& target) {
  const bool has_kernels = std::ranges::all_of(offer.regions, [&](const auto& entry) {
    const Region& region = entry.second;
    return region.streams && !target.streaming_tactics(region, "").empty() && !target.tactics(region).empty();
  });
  return {.block = &block, .offer = std::move(offer), .gain = has_kernels ? kUntimedGain : 0};
}

// Takes the best offers that are compatible, and tells whether there were any.
bool take_some(Schedule& schedule, const Target& target, RegionTimings& timings, bool spans_range,
               bool is_first) {
  std::map<const Region*, TuningJob> jobs;
  const std::vector<TuningJob> listed = list_jobs(schedule, 0, spans_range);
  bool has_streams = false;
  for (const TuningJob& job : listed) {
    jobs[job.region] = job;
    has_streams = has_streams || job.region->streams;
  }
  // They compile together with the offers, unless those will surely replace many of them.
  for (const TuningJob& job : is_first && !has_streams ? std::span(listed) : std::span<const TuningJob>())
    timings.add(job);
  const std::vector<Block*> blocks = blocks_of(schedule);
  std::vector<Comparison> comparisons;
  for (Block* block : blocks) {
    const auto streams = [&](int place) { return std::get<Region>(block->steps[place].work).streams; };
    for (Offer& offer : find_offers(schedule, *block)) {
      comparisons.push_back(std::ranges::any_of(offer.replaced, streams)
                                ? accept_if_streamed(*block, std::move(offer), target)
                                : compare(*block, std::move(offer), jobs, timings));
    }
  }
  timings.time_all();
  for (Comparison& comparison : comparisons) {
    if (!comparison.after.empty()) comparison.gain = gain_of(comparison);
  }
  std::erase_if(comparisons, [](const Comparison& comparison) { return !(comparison.gain > 0); });
  std::ranges::stable_sort(comparisons, std::greater(), &Comparison::gain);
  for (Block* block : blocks) {
    std::vector<Offer> taken;
    for (Comparison& comparison : comparisons) {
      const auto fits = [&](const Offer& other) { return are_compatible(*block, comparison.offer, other); };
      if (comparison.block == block && std::ranges::all_of(taken, fits))
        taken.push_back(std::move(comparison.offer));
    }
    if (!taken.empty()) take_offers(*block, std::move(taken));
  }
  return !comparisons.empty();
}

}  // namespace

// A region may take part in several offers, one after another. Each removes a step, so this ends.
void take_faster_offers(Schedule& schedule, const Target& target, RegionTimings& timings, bool spans_range) {
  for (bool is_first = true; take_some(schedule, target, timings, spans_range, is_first);) is_first = false;
}

}  // namespace castiron
