#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace castiron {

std::string join(std::span<const std::string> items, std::string_view separator) {
  return join(items, separator, [](const std::string& item) { return item; });
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

std::string_view closest_word(std::string_view word, std::span<const std::string> choices) {
  // Levenshtein's distance, a row at a time.
  const auto distance = [&](std::string_view choice) {
    std::vector<size_t> row(choice.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : word) {
      size_t diagonal = row[0]++;
      for (size_t i = 1; i < row.size(); ++i)
        diagonal = std::exchange(
            row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != choice[i - 1] ? 1 : 0)}));
    }
    return row.back();
  };
  const auto best = std::ranges::min_element(choices, {}, distance);
  const size_t most_edits = std::clamp<size_t>((word.size() + 1) / 2, 1, 2) + word.size() / 10;
  return best != choices.end() && distance(*best) <= most_edits ? std::string_view(*best)
                                                                : std::string_view();
}

std::string lowercase(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

std::string shape_text(std::span<const int64_t> shape) {
  return shape.empty() ? "scalar" : join(shape, "x", [](int64_t extent) { return std::to_string(extent); });
}

std::string bytes_text(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 1e9) return fmt::format("{:.2f} GB", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.1f} MB", value / 1e6);
  if (value >= 1e3) return fmt::format("{:.1f} kB", value / 1e3);
  return fmt::format("{} B", bytes);
}

std::string fill_placeholders(std::string_view message, std::span<const std::string> values) {
  std::string text;
  for (const std::string& value : values) {
    const size_t place = message.find("{}");
    if (place == std::string_view::npos) break;
    text.append(message.substr(0, place)).append(value);
    message.remove_prefix(place + 2);
  }
  return text.append(message);
}

bool matches_wildcard(std::string_view pattern, std::string_view text) {
  // A character of UTF-8 is one byte, and then any that are 10xxxxxx.
  const auto drop_character = [](std::string_view& rest) {
    do rest.remove_prefix(1);
    while (!rest.empty() && (rest.front() & 0xc0) == 0x80);
  };
  // On a mismatch the latest `*` takes one more character. An earlier one never needs to.
  std::optional<std::string_view> after_star;
  std::string_view untaken;
  while (!text.empty()) {
    if (pattern.starts_with('*')) {
      after_star = pattern = pattern.substr(1);
      untaken = text;
    } else if (pattern.starts_with('?')) {
      pattern.remove_prefix(1);
      drop_character(text);
    } else if (pattern.starts_with(text.front())) {
      pattern.remove_prefix(1);
      text.remove_prefix(1);
    } else if (after_star) {
      drop_character(untaken);
      pattern = *after_star;
      text = untaken;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*') == std::string_view::npos;
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace castiron
