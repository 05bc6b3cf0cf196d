#include "base/cpu_quota.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "base/numeric.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// The process's group. Each line of the file is ID:CONTROLLERS:PATH, and v2's names no controllers.
std::optional<fs::path> own_group(const fs::path& root, bool is_v2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (is_v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

// The table of mounts writes a space or a backslash in a path as a backslash and three octal digits.
fs::path unescaped(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos && at + 4 <= text.size();
       at = text.find('\\', at + 1)) {
    unsigned char code = '\\';
    std::from_chars(&text[at + 1], &text[at + 4], code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

// Without a limit, v2 has the word "max" and v1 has -1.
std::optional<int64_t> quota_of_group(const fs::path& folder, bool is_v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cpu_quota(const fs::path& root) {
  constexpr size_t kFewestFields = 10;
  std::optional<int64_t> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  // ID PARENT DEVICE TOP_GROUP MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
  for (std::string line; std::getline(mounts, line);) {
    const bool is_v2 = line.find(" - cgroup2 ") != std::string::npos;
    if (!is_v2 && line.find(" - cgroup ") == std::string::npos) continue;
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    if (fields.size() < kFewestFields || (!is_v2 && !lists_cpu(fields.back()))) continue;
    const std::optional<fs::path> group = own_group(root, is_v2);
    // A container's mount shows only the groups from its own down.
    const fs::path below_top = group ? group->lexically_relative(unescaped(fields[3])) : "";
    if (below_top.empty() || *below_top.begin() == "..") continue;
    fs::path folder = root / unescaped(fields[4]).relative_path();
    for (const fs::path& name : "." / below_top) {
      if (const std::optional<int64_t> quota = quota_of_group(folder /= name, is_v2))
        least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

}  // namespace castiron
