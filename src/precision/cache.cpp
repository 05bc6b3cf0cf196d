#include "precision/cache.h"

#include <bit>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace castiron {
namespace {

constexpr std::string_view kRole = "calibration cache";
constexpr std::string_view kBlanks = " \t\x1a";
constexpr size_t kDigits = 8;

void append_utf8(std::string& text, uint32_t code) {
  const unsigned trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((trailing == 0 ? 0 : 0xff80U >> trailing) | code >> (6 * trailing));
  for (unsigned i = trailing; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

// Notepad and PowerShell write byte order marks, and UTF-16.
std::string decoded(std::string_view bytes) {
  const bool is_little = bytes.starts_with("\xff\xfe");
  if (!is_little && !bytes.starts_with("\xfe\xff"))
    return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  const auto unit = [&](size_t i) {
    return uint32_t{static_cast<uint8_t>(bytes[is_little ? i + 1 : i])} << 8U |
           static_cast<uint8_t>(bytes[is_little ? i : i + 1]);
  };
  std::string text;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if (code >> 10U == 0x36 && i + 3 < bytes.size())
      code = 0x10000 + ((code & 0x3ffU) << 10U) + (unit(i += 2) & 0x3ffU);
    append_utf8(text, code);
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
  rest.remove_prefix(line.size());
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  return line;
}

}  // namespace

Ranges read_calibration_cache(const std::filesystem::path& path) {
  const auto file = MappedFile::open(path, kRole);
  reject_placeholder_file(*file, path, kRole);
  const std::string text = decoded(file->text());
  Ranges ranges;
  bool has_header = false;
  int number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    ++number;
    if (trimmed(line).empty()) continue;
    if (!std::exchange(has_header, true)) {
      if (trimmed(line).starts_with("TRT-")) continue;
      fail_invalid(
          "'{}' is not a calibration cache, whose first line starts with TRT-; give sample data with "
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
  // TensorRT records masks of -inf, which no product reads.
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
