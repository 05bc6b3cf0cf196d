#include "base/text.h"

#include <fmt/core.h>
#include <fnmatch.h>

namespace castiron {

std::string join(std::span<const std::string> items, std::string_view separator) {
  return join(items, separator, [](const std::string& item) { return item; });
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
  std::string escaped;
  for (const char c : pattern) {
    if (c == '[' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return fnmatch(escaped.c_str(), std::string(text).c_str(), 0) == 0;
}

}  // namespace castiron
