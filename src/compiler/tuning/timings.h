// An entry of the timing cache has a line "MILLISECONDS NAME" for each tactic, with -1 for a rejected one,
// and then "# " and the region.
#pragma once

#include <map>
#include <string>

#include "base/disk_cache.h"

namespace castiron {

/// A rejected tactic's time is infinite.
std::map<std::string, double> parse_timings(const std::string& text);
std::string print_timings(const std::map<std::string, double>& timings);

/// The timings under `key`, which are those of `region`; empty if the cache has none.
std::map<std::string, double> cached_timings(const DiskCache& cache, const std::string& key,
                                             const std::string& region);

}  // namespace castiron
