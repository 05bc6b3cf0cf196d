#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace castiron {

/// `text(item)` of each item, with `separator` between them.
template <class Range, class ToText>
std::string join(const Range& items, std::string_view separator, ToText text) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += text(item);
    first = false;
  }
  return result;
}

std::string join(std::span<const std::string> items, std::string_view separator);

std::vector<std::string_view> split(std::string_view text, char separator);

/// The one of `choices` that `word` is probably a misspelling of, or else nothing.
std::string_view closest_word(std::string_view word, std::span<const std::string> choices);

/// `text` with its ASCII capitals made small.
std::string lowercase(std::string text);

/// "1x3x224x224", as --shape takes it, or "scalar".
std::string shape_text(std::span<const int64_t> shape);

/// "12.3 MB".
std::string bytes_text(int64_t bytes);

/// `message` with its first `{}`s replaced by `values`. All other text stays as it is.
std::string fill_placeholders(std::string_view message, std::span<const std::string> values);

/// Whether all of `text` matches `pattern`, in which only `*` and `?` are special.
bool matches_wildcard(std::string_view pattern, std::string_view text);

/// "12.3" for 12030, as the driver numbers the versions of CUDA.
std::string cuda_version_text(int version);

}  // namespace castiron
