// An entry of the timing cache has a line "MILLISECONDS NAME" for each tactic, with -1 for a rejected one,
// and then, for people, "# " and the region.
#pragma once

#include <map>
#include <string>

namespace castiron {

/// A rejected tactic's time is infinite.
std::map<std::string, double> parse_timings(const std::string& text);
std::string print_timings(const std::map<std::string, double>& timings);

}  // namespace castiron
