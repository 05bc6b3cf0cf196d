#include "cli/words.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

namespace castiron::cli {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), shape.emplace_back());
    if (error != std::errc() || end != part.end() || shape.back() < 0) {
      throw UsageError(fmt::format("'{}' is not a shape; write it as in 1x3x224x224", text));
    }
  }
  return shape;
}

uint64_t parse_seed(std::string_view word) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), seed);
  if (error != std::errc() || end != word.end())
    throw UsageError(fmt::format("'{}' is not a seed; give a whole number from 0 to 2^64 - 1", word));
  return seed;
}

double parse_number(std::string_view word) {
  if (const size_t slash = word.find('/'); slash != std::string_view::npos) {
    const double divisor = parse_number(word.substr(slash + 1));
    if (divisor == 0) throw UsageError(fmt::format("'{}' divides by zero", word));
    return parse_number(word.substr(0, slash)) / divisor;
  }
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || !std::isfinite(value))
    throw UsageError(fmt::format("'{}' is not a number", word));
  return value;
}

}  // namespace castiron::cli
