// A message names an option as its caller would write it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace castiron {

enum class Caller : uint8_t { kCpp, kC, kPython, kCommandLine };

/// For the program and the Python module, which each have a copy of the library to themselves. Until then it
/// is kCpp.
void set_default_caller(Caller caller);

Caller current_caller();

/// Sets this thread's caller for its lifetime.
class CallerScope {
 public:
  explicit CallerScope(Caller caller);
  CallerScope(const CallerScope&) = delete;
  CallerScope& operator=(const CallerScope&) = delete;
  ~CallerScope();

 private:
  std::optional<Caller> outer_;
};

/// `text` with each "--key" and "--key=value" of the option table in the current caller's spelling. So
/// "--device=cuda" becomes `--device cuda`, `device="cuda"` or `options.device = "cuda"`.
///
/// The text must be our own, with no name of the user's in it. fail_invalid() and fail_unsupported() do this
/// to their format string.
std::string spelled(std::string_view text);

/// Patterns with their values, as uses of a flag such as --layer-precision: quoted for a shell, one a line.
std::string as_options(std::string_view flag,
                       std::span<const std::pair<std::string, std::string_view>> overrides);

}  // namespace castiron
