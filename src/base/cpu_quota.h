#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace castiron {

/// How many cores' worth of time the process may use, rounded up: the least quota of its cgroup and of those
/// above it, in cgroup v1 and v2. None if there is no limit. `root` is the folder that holds proc/ and sys/.
std::optional<int64_t> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace castiron
