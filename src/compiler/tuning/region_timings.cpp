#include "compiler/tuning/region_timings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/text.h"
#include "compiler/tuning/kernel_timer.h"
#include "compiler/tuning/timings.h"
#include "compiler/tuning/trial_budget.h"

namespace castiron {
namespace {

constexpr std::array<size_t, 4> kCandidatesByEffort = {1, 4, 12, 48};
// For all regions together. Compiling a candidate takes a core a third of a second.
constexpr std::array<double, 4> kTrialsByEffort = {0, 320, 640, 1e9};
// Each candidate holds its packed weights until it is timed.
constexpr int64_t kMostWeightBytes = 1 << 27;

bool agree(const std::vector<float>& a, const std::vector<float>& b) {
  constexpr double kTolerance =
      2e-2;  // Of the relative L2 error: far above rounding, far below a wrong index.
  if (a.size() != b.size()) return false;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i]) != std::isfinite(b[i])) return false;
    if (!std::isfinite(a[i])) continue;
    error += (double{a[i]} - b[i]) * (double{a[i]} - b[i]);
    size += double{b[i]} * b[i];
  }
  return error <= kTolerance * kTolerance * size;
}

const std::vector<float>& most_common_sample(const std::vector<KernelTimer::Result>& results) {
  std::vector<int64_t> votes;
  for (const KernelTimer::Result& result : results) {
    votes.push_back(std::ranges::count_if(results, [&](const KernelTimer::Result& other) {
      return std::isfinite(other.milliseconds) && agree(other.sample, result.sample);
    }));
    if (2 * votes.back() > std::ssize(results)) break;
  }
  return results[std::ranges::max_element(votes) - votes.begin()].sample;
}

// A library may decline any problem.
KernelTimer::Result try_out(const KernelTimer& timer, const Kernel& kernel, const Tactic& tactic) {
  try {
    return timer.run(kernel);
  } catch (const Error& error) {
    if (tactic.library.empty() || error.kind() != Error::Kind::kUnsupported) throw;
    return {HUGE_VAL};
  }
}

}  // namespace

int64_t packed_bytes(const Region& region) {
  int64_t elements = 0;
  for (const Operand& operand : region.operands) elements += operand.buffer < 0 ? operand.size.value() : 0;
  return elements * static_cast<int64_t>(size_of(region.types.b));
}

void report_progress(const CompileOptions& options, const std::string& phase, size_t done, size_t total) {
  if (options.on_progress) options.on_progress({phase, done, total});
}

double TimedRegion::time_of(const Tactic& tactic) const {
  constexpr double kUntimed = 1e30;
  const auto found = milliseconds.find(tactic.name);
  const bool counts = found != milliseconds.end() && (is_timed(tactic) || std::isinf(found->second));
  return counts ? found->second : kUntimed;
}

std::vector<const Tactic*> TimedRegion::trials() const {
  std::vector<const Tactic*> tactics;
  for (const Tactic& tactic : candidates) {
    if (!skipped.contains(tactic.name)) tactics.push_back(&tactic);
  }
  return tactics;
}

const Tactic* TimedRegion::best(const std::string* layout) const {
  const Tactic* best = nullptr;
  for (const Tactic& tactic : candidates) {
    if ((layout == nullptr || tactic.weight_layout == *layout) &&
        (best == nullptr || time_of(tactic) < time_of(*best)))
      best = &tactic;
  }
  return best;
}

std::vector<const TimedRegion*> RegionTimings::add(const TuningJob& job, bool is_compared) {
  std::vector<const TimedRegion*> found;
  for (const OptShape& opt_shape : job.shapes) {
    check_interrupt();
    Region region = with_opt_shape(*job.region, opt_shape);
    const std::string text = to_string(region);
    const std::string key = content_key(target_.identity() + "\n" + text);
    TimedRegion*& timed = by_key_[key];
    if (timed == nullptr) {
      timed = &regions_.emplace_back(TimedRegion{key, std::move(region)});
      find_candidates(*timed);
      newcomers_[opt_shape].push_back(timed);
      if (options_.effort > 0 && (timed->candidates.size() > 1 || target_.takes_offers()))
        timed->milliseconds = cached_timings(cache_, key, text);
    }
    timed->can_time = timed->can_time && job.can_time;
    timed->is_compared = timed->is_compared || is_compared;
    ++uses_[timed];
    found.push_back(timed);
  }
  return found;
}

void RegionTimings::clear() {
  by_key_.clear();
  regions_.clear();
}

bool RegionTimings::fits_workspace(const Tactic& tactic) const {
  int64_t bytes = 0;
  for (const Kernel::Buffer& buffer : tactic.build().buffers) {
    if (const auto* scratch = std::get_if<Kernel::Scratch>(&buffer)) bytes += scratch->bytes.opt();
  }
  return bytes <= options_.workspace.value();
}

void RegionTimings::find_candidates(TimedRegion& timed) const {
  std::vector<Tactic> tactics = target_.tactics(timed.region);
  std::erase_if(tactics, [&](const Tactic& tactic) {
    return !tactic.library.empty() && !contains(options_.tactic_libraries, tactic.library);
  });
  const auto is_forced = [&](const Tactic& tactic) {
    return matches_wildcard(options_.force_tactic, tactic.name);
  };
  timed.is_forced = std::ranges::any_of(tactics, is_forced);
  if (timed.is_forced) std::erase_if(tactics, std::not_fn(is_forced));
  for (Tactic& tactic : tactics) {
    const bool is_extra = !tactic.library.empty() && options_.effort > 0;
    if ((is_extra || timed.candidates.size() < kCandidatesByEffort.at(options_.effort)) &&
        (!options_.workspace || fits_workspace(tactic))) {
      timed.candidates.push_back(std::move(tactic));
    }
  }
}

void RegionTimings::skip_beyond_budget() {
  // Shapes share most of their kernels, so a further shape costs less than the first.
  const double for_each_shape = kTrialsByEffort.at(options_.effort) / std::sqrt(newcomers_.size());
  for (auto& [shape, regions] : newcomers_) {
    std::erase_if(regions, [](const TimedRegion* timed) { return !timed->can_time; });
    std::vector<TrialClaim> claims;
    for (const TimedRegion* timed : regions)
      claims.push_back({uses_[timed] * likely_time(timed->region), timed->candidates.size()});
    const std::vector<size_t> trials = share_trials(claims, static_cast<size_t>(for_each_shape));
    for (size_t i = 0; i < regions.size(); ++i) {
      for (const Tactic& tactic : std::span(regions[i]->candidates).subspan(trials[i])) {
        if (tactic.library.empty()) regions[i]->skipped.insert(tactic.name);
      }
    }
  }
  newcomers_.clear();
  uses_.clear();
}

// Regions whose candidates are compiled at once, to keep all cores busy.
struct RegionTimings::Batch {
  std::vector<TimedRegion*> regions;
  std::vector<const Tactic*> tactics;
  std::set<PackedForms*> packed;
  int64_t weight_bytes = 0;
  std::vector<Kernel> kernels;
  std::vector<std::string> notes;
};

std::vector<RegionTimings::Batch> RegionTimings::untimed_batches() {
  std::vector<Batch> batches;
  for (TimedRegion& timed : regions_) {
    const std::vector<const Tactic*> trials = timed.trials();
    const auto is_timed = [&](const Tactic* tactic) { return timed.is_timed(*tactic); };
    if (!timed.can_time || (timed.candidates.size() < 2 && !timed.is_compared) ||
        std::ranges::all_of(trials, is_timed))
      continue;
    if (batches.empty() || batches.back().tactics.size() >= target_.tuning_device()->compile_batch() ||
        batches.back().weight_bytes >= kMostWeightBytes)
      batches.emplace_back();
    Batch& batch = batches.back();
    batch.regions.push_back(&timed);
    if (batch.packed.insert(timed.region.packed.get()).second)
      batch.weight_bytes += packed_bytes(timed.region);
    batch.tactics.insert(batch.tactics.end(), trials.begin(), trials.end());
  }
  return batches;
}

// While a GPU times one batch, the host compiles the next.
void RegionTimings::time_all() {
  skip_beyond_budget();
  if (target_.tuning_device() == nullptr || options_.effort == 0) return;
  std::vector<Batch> batches = untimed_batches();
  size_t total = 0;
  for (const Batch& batch : batches) total += batch.regions.size();
  for (size_t i = 0, done = 0; i < batches.size(); ++i) {
    report_progress(options_, "tuning", done, total);
    if (batches[i].kernels.empty()) {
      compile(batches[i], [&](size_t compiled, size_t all) {
        report_progress(options_, "compiling candidates", compiled, all);
      });
    }
    if (target_.place() != fb::Place::Host && i + 1 < batches.size() &&
        batches[i].weight_bytes + batches[i + 1].weight_bytes <= 2 * kMostWeightBytes) {
      run_in_parallel(2, [&](size_t job) {
        job == 0 ? time(batches[i]) : compile(batches[i + 1], [](size_t, size_t) {});
      });
    } else {
      time(batches[i]);
    }
    for (const std::string& note : batches[i].notes) {
      if (options_.on_note) options_.on_note(note);
    }
    for (PackedForms* forms : batches[i].packed) forms->clear();
    report_progress(options_, "tuning", done += batches[i].regions.size(), total);
    batches[i] = {};
  }
}

void RegionTimings::compile(Batch& batch, const std::function<void(size_t, size_t)>& advance) const {
  batch.kernels.resize(batch.tactics.size());
  run_in_parallel(batch.kernels.size(), [&](size_t i) { batch.kernels[i] = batch.tactics[i]->build(); });
  std::vector<Kernel*> pointers;
  for (Kernel& kernel : batch.kernels) pointers.push_back(&kernel);
  target_.compile(pointers, advance);
}

void RegionTimings::time(Batch& batch) const {
  std::span<const Kernel> rest = batch.kernels;
  for (TimedRegion* timed : batch.regions) {
    check_interrupt();
    const size_t count = timed->trials().size();
    time(*timed, rest.first(count), batch.notes);
    rest = rest.subspan(count);
  }
}

void RegionTimings::time(TimedRegion& timed, std::span<const Kernel> kernels,
                         std::vector<std::string>& notes) const {
  const KernelTimer timer(timed.region, target_);
  const std::vector<const Tactic*> trials = timed.trials();
  std::vector<KernelTimer::Result> results;
  try {
    for (const Kernel& kernel : kernels) results.push_back(try_out(timer, kernel, *trials[results.size()]));
  } catch (const Error& error) {
    // The made-up data may fail one of the region's own checks; the cost model then decides.
    timed.can_time = false;
    if (error.kind() != Error::Kind::kInternal) return;
    fail_internal(fmt::format("tactic {} failed: {}", trials[results.size()]->name, error.what()));
  }
  const std::vector<float>& trusted = most_common_sample(results);
  // Timings that the cache has are kept, so that other models' plans stay as they are. New ones follow their
  // scale.
  const double ratio = timed.is_timed(*trials[0]) ? timed.time_of(*trials[0]) / results[0].milliseconds : 1;
  const double scale = std::isnormal(ratio) ? ratio : 1;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = trials[i]->name;
    if (agree(results[i].sample, trusted)) {
      timed.milliseconds.try_emplace(name, scale * results[i].milliseconds);
      continue;
    }
    timed.milliseconds[name] = HUGE_VAL;
    if (std::isfinite(results[i].milliseconds))
      notes.push_back(fmt::format("warning: tactic {} disagrees with the others and is not used", name));
  }
  cache_.put(timed.key, print_timings(timed.milliseconds) + "# " + to_string(timed.region));
}

}  // namespace castiron
