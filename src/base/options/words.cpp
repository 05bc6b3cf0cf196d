#include "base/options/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/text.h"

namespace castiron {
namespace {

// In the order of the enumerators.
constexpr std::array<std::string_view, 6> kPrecisions = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};

template <class Number>
std::optional<Number> as_number(std::string_view word) {
  Number number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

constexpr std::array<std::string_view, 3> kSparsities = {"disable", "enable", "force"};
constexpr std::array<std::string_view, 4> kWeightFormats = {"float", "int8", "fp8", "int4"};

// The types, and then the layouts.
constexpr std::array<std::string_view, 12> kIoWords = {"fp32",  "fp16",  "bf16", "uint8", "int8", "int16",
                                                       "int32", "int64", "chw",  "hwc",   "hwc8", "hwc16"};
constexpr std::array kIoTypes = {DType::kF32, DType::kF16, DType::kBF16, DType::kU8,
                                 DType::kI8,  DType::kI16, DType::kI32,  DType::kI64};
constexpr std::array kChannelMultiples = {1, 1, 8, 16};

}  // namespace

std::string_view name_of(WeightFormat format) { return kWeightFormats.at(static_cast<size_t>(format)); }

std::string_view name_of(Sparsity sparsity) { return kSparsities.at(static_cast<size_t>(sparsity)); }

Sparsity parse_sparsity(std::string_view word) {
  return static_cast<Sparsity>(parse_choice(word, kSparsities));
}

WeightFormat parse_weight_format(std::string_view word) {
  return static_cast<WeightFormat>(parse_choice(word, kWeightFormats));
}

std::string_view name_of(Precision precision) { return kPrecisions.at(static_cast<size_t>(precision)); }

Precision parse_precision(std::string_view word) {
  return static_cast<Precision>(parse_choice(word, kPrecisions));
}

IoFormat parse_io_format(std::string_view word) {
  IoFormat format;
  for (const std::string_view part : split(word, ':')) {
    const size_t place = parse_choice(part, kIoWords);
    if (place < kIoTypes.size()) {
      format.dtype = kIoTypes.at(place);
    } else {
      format.channels_last = place > kIoTypes.size();
      format.channel_multiple = kChannelMultiples.at(place - kIoTypes.size());
    }
  }
  return format;
}

std::string to_string(const IoFormat& format) {
  std::string layout = !format.channels_last          ? "chw"
                       : format.channel_multiple == 1 ? "hwc"
                                                      : fmt::format("hwc{}", format.channel_multiple);
  if (!format.dtype) return layout;
  const auto* type = std::ranges::find(kIoTypes, *format.dtype);
  return fmt::format("{}:{}",
                     type != kIoTypes.end() ? kIoWords.at(type - kIoTypes.begin()) : name_of(*format.dtype),
                     layout);
}

size_t parse_choice(std::string_view word, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, lowercase(std::string(word)));
  if (found != choices.end()) return found - choices.begin();
  std::vector<std::string> sorted(choices.begin(), choices.end());
  std::ranges::sort(sorted);
  throw UsageError(fmt::format("'{}' is not one of {}", word, join(sorted, ", ")));
}

bool parse_switch(std::string_view word) {
  return parse_choice(word, std::array<std::string_view, 2>{"false", "true"}) == 1;
}

uint64_t parse_count(std::string_view word, uint64_t most) {
  const std::optional<uint64_t> count = as_number<uint64_t>(word);
  if (!count || *count > most)
    throw UsageError(fmt::format("'{}' is not a whole number from 0 to {}", word, most));
  return *count;
}

uint64_t parse_seed(std::string_view word) {
  const std::optional<uint64_t> seed = as_number<uint64_t>(word);
  if (!seed)
    throw UsageError(fmt::format("'{}' is not a seed; give a whole number from 0 to 2^64 - 1", word));
  return *seed;
}

double parse_number(std::string_view word) {
  if (const size_t slash = word.find('/'); slash != std::string_view::npos) {
    const double divisor = parse_number(word.substr(slash + 1));
    if (divisor == 0) throw UsageError(fmt::format("'{}' divides by zero", word));
    return parse_number(word.substr(0, slash)) / divisor;
  }
  const std::optional<double> value = as_number<double>(word);
  if (!value || !std::isfinite(*value)) throw UsageError(fmt::format("'{}' is not a number", word));
  return *value;
}

std::vector<double> parse_numbers(std::string_view text) {
  std::vector<double> values;
  for (const std::string_view word : split(text, ',')) values.push_back(parse_number(word));
  return values;
}

int64_t parse_size(std::string_view word) {
  constexpr double kLargest = 0x1p60;
  const size_t digits = std::min(word.find_first_not_of("0123456789."), word.size());
  std::string unit = lowercase(std::string(word.substr(digits)));
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit.back() == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view("kmgtpe").find(unit.front()) + 1;
  const double bytes =
      as_number<double>(word.substr(0, digits)).value_or(NAN) * std::pow(is_binary ? 1024 : 1000, power);
  if (!(bytes <= kLargest) || (!unit.empty() && (power == 0 || (unit.size() > 1 && !is_binary))))
    throw UsageError(fmt::format("'{}' is not a size; write it as in 64MiB, or in bytes", word));
  return static_cast<int64_t>(bytes);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, 'x')) {
    if (shape.emplace_back(as_number<int64_t>(part).value_or(-1)) < 0)
      throw UsageError(fmt::format("'{}' is not a shape; write it as in 1x3x224x224", text));
  }
  return shape;
}

std::pair<std::string, std::string> split_binding(std::string_view text, std::string_view form) {
  const size_t place = text.rfind('=');
  if (place == std::string_view::npos || place == 0 || place + 1 == text.size())
    throw UsageError(fmt::format("expected {}, but got '{}'", form, text));
  return {std::string(text.substr(0, place)), std::string(text.substr(place + 1))};
}

}  // namespace castiron
