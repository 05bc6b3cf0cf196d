#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include <set>
#include "base/disk_cache.h"
#include "castiron/compiler.h"
#include "compiler/tuning/tuning_jobs.h"
#include "targets/target.h"

namespace castiron {

/// Regions that print equally, with what is known about their tactics.
struct TimedRegion {
  std::string key;
  Region region;
  bool can_time = true;
  /// Whether its time is wanted even if it has only one candidate.
  bool is_compared = false;
  /// Whether its candidates are those of CompileOptions::force_tactic.
  bool is_forced = false;
  /// Empty only for a region of an offer.
  std::vector<Tactic> candidates;
  /// The candidates for which the build's budget has no trial. They count as untimed, whatever the cache has.
  std::set<std::string> skipped;
  /// Infinite for a tactic that was rejected.
  std::map<std::string, double> milliseconds;

  /// An untimed candidate loses to a timed one, and beats a rejected one.
  double time_of(const Tactic& tactic) const;
  bool is_timed(const Tactic& tactic) const {
    return milliseconds.contains(tactic.name) && !skipped.contains(tactic.name);
  }
  std::vector<const Tactic*> trials() const;
  /// Null if `layout` is given, and no candidate has it.
  const Tactic* best(const std::string* layout = nullptr) const;
};

/// Times each region's candidates alone. Equal regions are timed once, timings are kept in the disk cache,
/// and a candidate whose output disagrees with the others is rejected.
class RegionTimings {
 public:
  RegionTimings(const Target& target, const CompileOptions& options) : target_(target), options_(options) {}

  /// Gives the job's region at each of its shapes, with the timings that the cache has.
  std::vector<const TimedRegion*> add(const TuningJob& job, bool is_compared = false);

  /// Times all that has been added, if the target has a tuning device.
  void time_all();

  /// Lets go of the regions, and so of their weights.
  void clear();

 private:
  struct Batch;

  void find_candidates(TimedRegion& timed) const;
  bool fits_workspace(const Tactic& tactic) const;
  void skip_beyond_budget();
  std::vector<Batch> untimed_batches();
  void compile(Batch& batch, const std::function<void(size_t, size_t)>& advance) const;
  void time(Batch& batch) const;
  void time(TimedRegion& timed, std::span<const Kernel> kernels, std::vector<std::string>& notes) const;

  const Target& target_;
  const CompileOptions& options_;
  DiskCache cache_{"timings"};
  std::deque<TimedRegion> regions_;
  std::unordered_map<std::string, TimedRegion*> by_key_;
  /// Since the last time_all(): for each shape its new regions, and how often each was added.
  std::map<OptShape, std::vector<TimedRegion*>> newcomers_;
  std::unordered_map<const TimedRegion*, int> uses_;
};

/// The size of a region's weights in one layout.
int64_t packed_bytes(const Region& region);

void report_progress(const CompileOptions& options, const std::string& phase, size_t done, size_t total);

}  // namespace castiron
