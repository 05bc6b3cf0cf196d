#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace castiron {

/// Results that are slow to make, as one file for each key under $CASTIRON_CACHE, or else the user's cache
/// folder. Files appear whole or not at all, so builds may share the folder, and two folders merge by
/// copying. A cache is only ever a shortcut: an entry that is damaged or lies under another's name is
/// missing, and one that cannot be written is dropped.
class DiskCache {
 public:
  explicit DiskCache(std::string_view kind) : kind_(kind) {}

  /// `key` is a content_key(). An entry of format 1 does not record its key, so it counts only if
  /// `is_for_key` can tell from the value that it is the right one.
  std::optional<std::string> get(const std::string& key,
                                 const std::function<bool(std::string_view value)>& is_for_key = {}) const;
  void put(const std::string& key, std::string_view value) const;

 private:
  std::string kind_;
};

}  // namespace castiron
