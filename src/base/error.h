#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>

#include "castiron/error.h"

namespace castiron {

[[noreturn]] void throw_formatted(Error::Kind kind, fmt::string_view format, fmt::format_args args);

/// The user's model, data or request is wrong. Say what was expected, what arrived, and the remedy.
/// Write an option in `format` as its flag; see spelled().
template <class... Args>
[[noreturn]] void fail_invalid(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(Error::Kind::kInvalid, format, fmt::make_format_args(args...));
}

/// The request is valid, but beyond Castiron.
template <class... Args>
[[noreturn]] void fail_unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(Error::Kind::kUnsupported, format, fmt::make_format_args(args...));
}

/// A broken invariant of ours.
[[noreturn]] void fail_internal(std::string_view what,
                                std::source_location where = std::source_location::current());

inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) fail_internal(what, where);
}

}  // namespace castiron
