#include "base/destinations.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"

namespace castiron {

namespace fs = std::filesystem;

void Destinations::add(const fs::path& path, std::string role) {
  reserve(path, std::move(role));
  // Opening and closing a pipe would end its reader.
  if (std::error_code absent; !fs::is_fifo(path, absent)) const AtomicFile trial(path);
}

void Destinations::reserve(const fs::path& path, std::string role) {
  if (path.empty()) fail_invalid("the name of the file for {} is empty; give one", role);
  for (const Entry& earlier : entries_) {
    if (!is_same_file(earlier.path, path)) continue;
    fail_invalid("'{}' for {} and '{}' for {} are the same file; give each its own file",
                 earlier.path.string(), earlier.role, path.string(), role);
  }
  entries_.push_back({path, std::move(role)});
}

void Destinations::protect(const fs::path& path, std::string_view role) const {
  if (path.empty()) return;
  for (const Entry& entry : entries_) {
    if (!is_same_file(entry.path, path)) continue;
    fail_invalid("writing {} to '{}' would replace '{}', which is {}; choose another name", entry.role,
                 entry.path.string(), path.string(), role);
  }
}

bool Destinations::replaces_any() const {
  std::error_code absent;
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return fs::is_regular_file(entry.path, absent); });
}

std::vector<fs::path> Destinations::paths() const {
  std::vector<fs::path> result;
  for (const Entry& entry : entries_) result.push_back(entry.path);
  return result;
}

}  // namespace castiron
