// Memory, shared libraries and processors. With files.h, the only place for system calls.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace castiron {

/// Zeroed memory, aligned to 64 bytes. Large blocks go back to the system when freed.
std::shared_ptr<std::byte> allocate_zeroed(size_t bytes);

/// A shared library. It stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// Gives none, and the loader's reason in `why_not`, if it cannot be loaded.
  static std::optional<SharedLibrary> open(const std::string& name, std::string& why_not);

  /// Another instance, with globals of its own, of the loaded library that has this address. None if the
  /// system forbids that.
  static std::optional<SharedLibrary> open_copy(const void* address);

  /// Null if the library lacks the symbol.
  void* find(const char* symbol) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* handle_;
};

/// The folder of the program or library that holds Castiron's code.
std::filesystem::path code_directory();

/// The variable's value; none if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// How many cores the affinity mask and the cgroups' CPU quotas let this process use.
int available_cores();

}  // namespace castiron
