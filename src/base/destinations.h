#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace castiron {

/// The files that one command or library call is going to write. It lists them here before it does any work,
/// and then names the files that it must not harm. Files are compared, not names, so links and other
/// spellings hide nothing. Devices and pipes, such as /dev/null, may be used any number of times.
class Destinations {
 public:
  /// Refuses a file that cannot be written, or that is listed already. `role` says what is written, such as
  /// "the plan", for errors.
  void add(const std::filesystem::path& path, std::string role);

  /// As add(), but without trying the file, for one whose folder may not exist yet.
  void reserve(const std::filesystem::path& path, std::string role);

  /// Refuses if writing would replace this file. An empty path is no file.
  void protect(const std::filesystem::path& path, std::string_view role) const;

  /// Whether any of the files exists. If none does, there is no need to find out what to protect.
  bool replaces_any() const;

  std::vector<std::filesystem::path> paths() const;

 private:
  struct Entry {
    std::filesystem::path path;
    std::string role;
  };
  std::vector<Entry> entries_;
};

}  // namespace castiron
