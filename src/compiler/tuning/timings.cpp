#include "compiler/tuning/timings.h"

#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace castiron {

std::map<std::string, double> parse_timings(const std::string& text) {
  std::map<std::string, double> timings;
  std::istringstream lines(text);
  std::string name;
  for (double time = 0; lines >> time >> std::ws && std::getline(lines, name);)
    timings[name] = time < 0 ? HUGE_VAL : time;
  return timings;
}

std::string print_timings(const std::map<std::string, double>& timings) {
  return join(timings, "", [](const auto& entry) {
    return fmt::format("{} {}\n", std::isinf(entry.second) ? -1 : entry.second, entry.first);
  });
}

std::map<std::string, double> cached_timings(const DiskCache& cache, const std::string& key,
                                             const std::string& region) {
  const auto names_region = [&](std::string_view entry) { return entry.ends_with("\n# " + region); };
  return parse_timings(cache.get(key, names_region).value_or(""));
}

}  // namespace castiron
