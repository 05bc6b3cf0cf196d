#include "precision/cache.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"

namespace castiron {
namespace {

constexpr std::string_view kRole = "calibration cache";
constexpr std::string_view kBlanks = " \t\x1a";
constexpr size_t kDigits = 8;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace

Ranges read_calibration_cache(const std::filesystem::path& path) {
  Ranges ranges;
  bool has_header = false;
  int number = 0;
  for (const std::string_view line : read_lines(path, kRole)) {
    ++number;
    if (trimmed(line).empty()) continue;
    if (!std::exchange(has_header, true)) {
      if (trimmed(line).starts_with("TRT-")) continue;
      fail_invalid(
          "'{}' is not a calibration cache, whose first line starts with TRT-; give "
          "sample data with "
          "--calibrate",
          path.string());
    }
    const size_t colon = line.rfind(':');
    if (colon == std::string_view::npos)
      fail_invalid(
          "line {} of the calibration cache '{}' is not NAME: SCALE; restore the file, or calibrate again",
          number, path.string());
    const std::string name(line.substr(0, colon));
    const std::string_view digits = trimmed(line.substr(colon + 1));
    uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, 16);
    const auto step = std::bit_cast<float>(bits);
    // TensorRT writes no leading zeros, but only a scale of 0 is short enough to have any.
    const bool is_whole =
        error == std::errc() && end == digits.end() && (digits.size() == kDigits || bits == 0);
    if (!is_whole || !(step >= 0) || ranges.emplace(name, step).first->second != step) {
      fail_invalid(
          "line {} of the calibration cache '{}' gives tensor '{}' {}; restore the file, or calibrate again",
          number, path.string(), name,
          !is_whole   ? "a scale that is not 8 hexadecimal digits"
          : step >= 0 ? "a second scale"
                      : "a scale that is negative or NaN");
    }
  }
  if (ranges.empty())
    fail_invalid("the calibration cache '{}' holds no tensors; calibrate again with --calibrate",
                 path.string());
  // TensorRT records masks of -inf, which no GEMM reads.
  std::erase_if(ranges, [](const auto& entry) { return std::isinf(entry.second); });
  return ranges;
}

// TensorRT takes a cache only from the calibrator that it was given, and has none for the other methods.
void write_calibration_cache(const Ranges& ranges, Calibration::Method method, AtomicFile& file) {
  std::string text = fmt::format(
      "TRT-8601-{}\n", method == Calibration::Method::kMinMax ? "MinMaxCalibration" : "EntropyCalibration2");
  for (const auto& [name, step] : ranges) {
    if (name.find_first_of("\r\n") != std::string::npos)
      fail_unsupported("a calibration cache cannot hold tensor '{}', whose name has a line break; rename it",
                       name);
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(step));
  }
  file.write(text);
}

}  // namespace castiron
