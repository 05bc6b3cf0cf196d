// Child processes and scratch folders, for tools.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

namespace castiron {

struct ChildResult {
  int status = 0;      ///< The exit status, or 128 plus the signal that ended it.
  std::string output;  ///< Its stdout and stderr.
};

/// Runs `work`, which gives the exit status, in a copy of this process, so that it may crash. This process
/// must have one thread, and must not have used the GPU.
ChildResult run_in_child(const std::function<int()>& work);

/// Runs a program with exactly these words; no shell sees them. Throws if it cannot be started.
ChildResult run_command(std::span<const std::string> words);

/// A private folder that goes, with its content, when this object does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace castiron
