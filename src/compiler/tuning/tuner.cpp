#include "compiler/tuning/tuner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <set>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/text.h"
#include "compiler/tuning/kernel_timer.h"
#include "compiler/tuning/timings.h"

namespace castiron {
namespace {

constexpr std::array<size_t, 4> kCandidatesByEffort = {1, 4, 12, 48};

// Regions that print equally, with what is known about their tactics.
struct Group {
  std::string key;
  Region region;
  bool can_time = true;
  std::vector<Tactic> candidates;
  /// Infinite for a tactic that was rejected.
  std::map<std::string, double> milliseconds;
};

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

int64_t packed_bytes(const Region& region) {
  const auto weights = std::ranges::find(region.operands, -1, &Operand::buffer);
  return weights == region.operands.end()
             ? 0
             : weights->size.value() * static_cast<int64_t>(size_of(region.types.b));
}

// The measure of a region's size by which its kernels divide a range of shapes.
Dim result_size(const Region& region) {
  Dim size = 0;
  for (const Operand& operand : region.operands) size = operand.written ? size + operand.size : size;
  return size;
}

class Tuner {
 public:
  Tuner(const Target& target, const CompileOptions& options) : target_(target), options_(options) {}

  void run(std::span<const TuningJob> jobs, ChosenKernels& chosen) {
    const std::vector<std::vector<size_t>> groups_of = group(jobs);
    if (target_.tuning_device() != nullptr) time_groups();
    std::vector<std::vector<std::string>> winners;
    for (const std::vector<size_t>& numbers : groups_of) winners.push_back(winners_of(numbers));
    groups_.clear();
    for (const TuningJob& job : jobs) chosen.try_emplace(job.region);
    run_in_parallel(
        jobs.size(),
        [&](size_t i) {
          drop_packed_constants(*jobs[i].region,
                                chosen.at(jobs[i].region) = build_kernels(jobs[i], winners[i]));
        },
        [&](size_t done) { report("packing weights", done, jobs.size()); });
    std::vector<Kernel*> kernels;
    for (const TuningJob& job : jobs) {
      for (ChosenKernel& each : chosen.at(job.region)) kernels.push_back(&each.kernel);
    }
    target_.compile(kernels, [&](size_t done, size_t total) { report("compiling", done, total); });
  }

 private:
  void report(const std::string& phase, size_t done, size_t total) const {
    if (options_.on_progress) options_.on_progress({phase, done, total});
  }

  // Gives the group of each job at each of its shapes.
  std::vector<std::vector<size_t>> group(std::span<const TuningJob> jobs) {
    const std::string identity = target_.identity();
    std::unordered_map<std::string, size_t> numbers;
    std::vector<std::vector<size_t>> groups_of;
    for (const TuningJob& job : jobs) {
      groups_of.emplace_back();
      for (const OptShape& opt_shape : job.shapes) {
        check_interrupt();
        Region region = with_opt_shape(*job.region, opt_shape);
        const std::string key = content_key(identity + "\n" + to_string(region));
        const auto [entry, added] = numbers.try_emplace(key, groups_.size());
        groups_of.back().push_back(entry->second);
        if (added) {
          Group& made = groups_.emplace_back(Group{key, std::move(region)});
          made.candidates = candidates_for(made.region);
          if (made.candidates.size() > 1)
            made.milliseconds = cached_timings(cache_, key, to_string(made.region));
        }
        groups_[entry->second].can_time = groups_[entry->second].can_time && job.can_time;
      }
    }
    return groups_of;
  }

  // One kernel for each run of shapes with the same winner. It gives way to the next between their sizes.
  std::vector<ChosenKernel> build_kernels(const TuningJob& job, std::span<const std::string> winners) const {
    const Dim size = result_size(*job.region);
    const auto size_at = [&](size_t shape) { return with_opt_shape(size, job.shapes[shape]).opt(); };
    std::vector<ChosenKernel> kernels;
    Dim has_begun = 1;
    int64_t border = 0;
    for (size_t i = 0; i < winners.size(); ++i) {
      Dim has_ended = 0;
      if (i + 1 < winners.size()) {
        if (winners[i] == winners[i + 1] || size_at(i + 1) <= std::max(size_at(i), border)) continue;
        border = std::max(border, static_cast<int64_t>(std::sqrt(size_at(i)) * std::sqrt(size_at(i + 1))));
        has_ended = min(max(size - border, 0), 1);
      }
      const Region region = with_opt_shape(*job.region, job.shapes[i]);
      const std::vector<Tactic> tactics = target_.tactics(region);
      const auto found = std::ranges::find(tactics, winners[i], &Tactic::name);
      ensure(found != tactics.end(), "equal regions have different tactics");
      kernels.push_back({winners[i], found->build(), has_begun - has_ended});
      has_begun = has_ended;
    }
    return kernels;
  }

  bool fits_workspace(const Tactic& tactic) const {
    int64_t bytes = 0;
    for (const Kernel::Buffer& buffer : tactic.build().buffers) {
      if (const auto* scratch = std::get_if<Kernel::Scratch>(&buffer)) bytes += scratch->bytes.opt();
    }
    return bytes <= options_.workspace.value();
  }

  std::vector<Tactic> candidates_for(const Region& region) const {
    std::vector<Tactic> tactics = target_.tactics(region);
    std::erase_if(tactics, [&](const Tactic& tactic) {
      return !tactic.library.empty() && !contains(options_.tactic_libraries, tactic.library);
    });
    const auto is_forced = [&](const Tactic& tactic) {
      return matches_wildcard(options_.force_tactic, tactic.name);
    };
    if (std::ranges::any_of(tactics, is_forced)) std::erase_if(tactics, std::not_fn(is_forced));
    std::vector<Tactic> candidates;
    for (Tactic& tactic : tactics) {
      const bool is_extra = !tactic.library.empty() && options_.effort > 0;
      if ((is_extra || candidates.size() < kCandidatesByEffort.at(options_.effort)) &&
          (!options_.workspace || fits_workspace(tactic))) {
        candidates.push_back(std::move(tactic));
      }
    }
    if (candidates.empty()) {
      fail_invalid("{} needs more scratch memory than the workspace of {}; raise --workspace",
                   region.sources.empty() ? "a kernel" : region.sources[0]->to_string(),
                   bytes_text(options_.workspace.value()));
    }
    return candidates;
  }

  // Compiling many kernels at once keeps all cores busy, but each holds its packed weights until it is timed.
  void time_groups() {
    constexpr int64_t kMostWeightBytes = 1 << 27;
    const size_t batch_size = target_.tuning_device()->compile_batch();
    std::vector<Group*> untimed;
    for (Group& each : groups_) {
      const auto is_timed = [&](const Tactic& tactic) { return each.milliseconds.contains(tactic.name); };
      if (each.can_time && each.candidates.size() > 1 && !std::ranges::all_of(each.candidates, is_timed))
        untimed.push_back(&each);
    }
    for (size_t first = 0, end = 0; first < untimed.size(); first = end) {
      report("tuning", first, untimed.size());
      std::vector<const Tactic*> tactics;
      std::set<PackedForms*> packed;
      for (int64_t bytes = 0; end < untimed.size() && tactics.size() < batch_size && bytes < kMostWeightBytes;
           ++end) {
        const Region& region = untimed[end]->region;
        if (packed.insert(region.packed.get()).second) bytes += packed_bytes(region);
        for (const Tactic& tactic : untimed[end]->candidates) tactics.push_back(&tactic);
      }
      std::vector<Kernel> kernels(tactics.size());
      run_in_parallel(kernels.size(), [&](size_t i) { kernels[i] = tactics[i]->build(); });
      std::vector<Kernel*> pointers;
      for (Kernel& kernel : kernels) pointers.push_back(&kernel);
      target_.compile(pointers,
                      [&](size_t done, size_t total) { report("compiling candidates", done, total); });
      std::span<const Kernel> rest = kernels;
      for (size_t i = first; i < end; ++i) {
        time_group(*untimed[i], rest.first(untimed[i]->candidates.size()));
        rest = rest.subspan(untimed[i]->candidates.size());
        report("tuning", i + 1, untimed.size());
      }
      for (PackedForms* forms : packed) forms->clear();
    }
  }

  // A library may decline any problem.
  static KernelTimer::Result try_out(const KernelTimer& timer, const Kernel& kernel, const Tactic& tactic) {
    try {
      return timer.run(kernel);
    } catch (const Error& error) {
      if (tactic.library.empty() || error.kind() != Error::Kind::kUnsupported) throw;
      return {HUGE_VAL};
    }
  }

  void time_group(Group& group, std::span<const Kernel> kernels) const {
    const KernelTimer timer(group.region, target_);
    std::vector<KernelTimer::Result> results;
    try {
      for (const Kernel& kernel : kernels)
        results.push_back(try_out(timer, kernel, group.candidates[results.size()]));
    } catch (const Error& error) {
      // The made-up data may fail one of the region's own checks; the cost model then decides.
      if (error.kind() != Error::Kind::kInternal) return;
      fail_internal(fmt::format("tactic {} failed: {}", group.candidates[results.size()].name, error.what()));
    }
    std::vector<int64_t> votes;
    for (const KernelTimer::Result& result : results) {
      votes.push_back(std::ranges::count_if(results, [&](const KernelTimer::Result& other) {
        return std::isfinite(other.milliseconds) && agree(other.sample, result.sample);
      }));
    }
    const std::vector<float>& trusted = results[std::ranges::max_element(votes) - votes.begin()].sample;
    for (size_t i = 0; i < results.size(); ++i) {
      const bool right = agree(results[i].sample, trusted);
      group.milliseconds[group.candidates[i].name] = right ? results[i].milliseconds : HUGE_VAL;
      if (!right && std::isfinite(results[i].milliseconds) && options_.on_note)
        options_.on_note(fmt::format("warning: tactic {} disagrees with the others and is not used",
                                     group.candidates[i].name));
    }
    cache_.put(group.key, print_timings(group.milliseconds) + "# " + to_string(group.region));
  }

  // An untimed candidate loses to a timed one, and beats a rejected one.
  static double time_of(const Group& group, const Tactic& tactic) {
    constexpr double kUntimed = 1e30;
    const auto found = group.milliseconds.find(tactic.name);
    return found != group.milliseconds.end() ? found->second : kUntimed;
  }

  // Null if `layout` is given, and no candidate has it.
  static const Tactic* best_of(const Group& group, const std::string* layout) {
    const Tactic* best = nullptr;
    for (const Tactic& tactic : group.candidates) {
      if ((layout == nullptr || tactic.weight_layout == *layout) &&
          (best == nullptr || time_of(group, tactic) < time_of(group, *best)))
        best = &tactic;
    }
    return best;
  }

  // A tactic for each shape of one region. They agree in their layout if they can, so that the plan holds the
  // weights once. That is the layout which loses the least against the best tactics.
  std::vector<std::string> winners_of(std::span<const size_t> numbers) const {
    const std::string* layout = nullptr;
    double least_loss = HUGE_VAL;
    for (const Tactic& candidate : groups_[numbers.back()].candidates) {
      double loss = 0;
      for (const size_t number : numbers) {
        const Group& group = groups_[number];
        const Tactic* best = best_of(group, &candidate.weight_layout);
        loss += best == nullptr ? HUGE_VAL : time_of(group, *best) / time_of(group, *best_of(group, nullptr));
      }
      if (loss < least_loss) std::tie(layout, least_loss) = std::pair(&candidate.weight_layout, loss);
    }
    std::vector<std::string> names;
    for (const size_t number : numbers) names.push_back(best_of(groups_[number], layout)->name);
    return names;
  }

  const Target& target_;

  const CompileOptions& options_;
  DiskCache cache_{"timings"};
  std::deque<Group> groups_;
};

}  // namespace

void choose_kernels(std::span<const TuningJob> jobs, const Target& target, const CompileOptions& options,
                    ChosenKernels& chosen) {
  Tuner(target, options).run(jobs, chosen);
}

}  // namespace castiron
