// Memory, shared libraries, processors and the console. Like files.h and fork.h, it is implemented once for
// each system, in linux/ and windows/.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace castiron {

#ifdef _WIN32
inline constexpr bool kIsWindows = true;
#else
inline constexpr bool kIsWindows = false;
#endif

/// Why this thread's last system call failed, in the system's words.
std::string last_system_error();

/// Zeroed memory, aligned to 64 bytes. Large blocks go back to the system when freed.
std::shared_ptr<std::byte> allocate_zeroed(size_t bytes);

/// Zeroed pages straight from the system, or null if it has no more.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// A shared library. It stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// Gives none, and the loader's reason in `why_not`, if it cannot be loaded. Linux searches its library
  /// path for a bare name. Windows searches only System32, where drivers are and where only an administrator
  /// can write. What a DLL with a full path needs may also lie beside it, or beside the program.
  static std::optional<SharedLibrary> open(const std::filesystem::path& name, std::string& why_not);

  /// Another instance, with globals of its own, of the loaded library that has this address. None if the
  /// system forbids that. It is for the compiler, and so only on Linux.
  static std::optional<SharedLibrary> open_copy(const void* address);

  /// Null if the library lacks the symbol.
  void* find(const char* symbol) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* handle_;
};

/// The folder of the program or library that holds Castiron's code. Only on Linux, like the compiler.
std::filesystem::path code_directory();

/// The variable's value; none if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// How many cores the affinity mask, and on Linux the cgroups' CPU quotas, let this process use.
int available_cores();

/// A steady clock that is very fast to read, and right to within 20 ms.
std::chrono::nanoseconds coarse_time();

enum class StandardStream : uint8_t { kOutput, kError };

/// Writes UTF-8 text, unbuffered. If that fails it gives false, and last_system_error() says why.
bool write_to(StandardStream stream, std::string_view text);

}  // namespace castiron
