#include "tools/files/raw_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <regex>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

// The checks of content look at this much of a file's start.
constexpr size_t kExaminedBytes = size_t{64} << 10U;

bool is_control(unsigned char byte) { return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r'; }

// Whether the last line is a list of numbers. Earlier ones may be a header.
bool ends_with_numbers(std::string_view text) {
  constexpr size_t kLongest = 256;
  constexpr size_t kShortestWithoutLineEnd = 5;
  if (text.size() < kShortestWithoutLineEnd && !text.ends_with('\n')) return false;
  const bool has_separator = text.find_first_of(" \t\r\n,;") != std::string_view::npos;
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  text.remove_prefix(text.find_last_of("\r\n") + 1);
  // Whole words, but for the last, which may have been cut.
  static const std::regex kNumbers(R"(([-+.,;\d\s"()[\]]|\de|nan|inf|true|false)+[a-z]{0,4})",
                                   std::regex::icase);
  const std::string_view start = text.substr(0, kLongest);
  const bool has_word = start.find_first_of("0123456789nNtTfF") != std::string_view::npos;
  const auto is_printable = [](char byte) { return byte == '\t' || (byte >= ' ' && byte <= '~'); };
  return has_separator && has_word && std::ranges::all_of(text, is_printable) &&
         std::regex_match(start.begin(), start.end(), kNumbers);
}

bool is_text(std::string_view content, DType dtype) {
  std::string text(content.substr(0, kExaminedBytes));
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  // PowerShell writes UTF-16, in which numbers are their ASCII bytes, each beside a zero.
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) std::erase(text.erase(0, 2), '\0');
  if (std::ranges::any_of(text, is_control)) return false;
  if (ends_with_numbers(text)) return true;
  // Any bytes can be 8-bit elements. Wider ones spell ASCII only if they are few, or are one value repeated.
  constexpr size_t kShortestProse = 32;
  const std::set<unsigned char> letters(text.begin(), text.end());
  return size_of(dtype) > 1 && text.size() >= kShortestProse && letters.size() > size_of(dtype) * 2 + 4 &&
         *letters.rbegin() <= '~';
}

// The elements at even and at odd places. If the file really holds elements twice as wide, these are their
// low and their high halves.
std::array<std::vector<double>, 2> halves_of(std::string_view content, DType dtype) {
  const auto pairs = static_cast<int64_t>(std::min(content.size(), kExaminedBytes) / (2 * size_of(dtype)));
  Tensor elements(dtype, {pairs, 2});
  std::ranges::copy(std::as_bytes(std::span(content)).first(elements.byte_size()), elements.data());
  const std::array<int64_t, 1> every_other{2};
  return {to_doubles(strided_copy(elements, {pairs}, every_other, 0)),
          to_doubles(strided_copy(elements, {pairs}, every_other, 1))};
}

int64_t count_nonzero(const std::vector<double>& values) {
  return std::ssize(values) - std::ranges::count(values, 0.0);
}

// Small int32 values, such as token ids, pair up to int64 values beyond 32 bits.
bool holds_int32(std::string_view content) {
  constexpr double kSmall = 1 << 24;
  const auto [low, high] = halves_of(content, DType::kI32);
  bool is_beyond_32_bits = false;
  for (size_t i = 0; i < low.size(); ++i) {
    if (std::abs(low[i]) >= kSmall || std::abs(high[i]) >= kSmall) return false;
    is_beyond_32_bits = is_beyond_32_bits || high[i] != (low[i] < 0 ? -1 : 0);
  }
  return is_beyond_32_bits;
}

// The high half of a small int64 only repeats its sign. A few scattered values, as in one-hot rows, may fall
// on even places by chance.
bool holds_int64(std::string_view content) {
  constexpr int64_t kBeyondChance = 8;
  const auto [low, high] = halves_of(content, DType::kI32);
  const int64_t count = count_nonzero(low);
  return (count >= kBeyondChance || (count >= 2 && count * 2 > std::ssize(low))) &&
         std::ranges::equal(low, high, {}, [](double value) { return value < 0 ? -1.0 : 0.0; });
}

// The high half of a wider float reads as an ordinary number. The low half is the end of its fraction: zero
// for round numbers, and otherwise random bits, which often read as huge numbers or NaN.
bool holds_wider_floats(std::string_view content, DType dtype) {
  constexpr int64_t kFewestRound = 4;
  constexpr int64_t kOneHugeIn = 32;
  const auto is_huge = [limit = dtype == DType::kF16 ? 1e4 : 1e15](double value) {
    return std::isnan(value) || std::abs(value) > limit;
  };
  const auto [low, high] = halves_of(content, dtype);
  if (std::ranges::any_of(high, is_huge)) return false;
  // Whole numbers between zeros are more likely one-hot rows: the high half of 1.0 reads as 1.875.
  const auto is_whole = [](double value) { return value == std::floor(value); };
  if (count_nonzero(low) == 0)
    return count_nonzero(high) >= kFewestRound && !std::ranges::all_of(high, is_whole);
  // Masks hold one huge value many times, and random bits do not.
  std::set<double> huge;
  int64_t count = 0;
  for (const double value : low) {
    if (!is_huge(value)) continue;
    ++count;
    if (std::isfinite(value)) huge.insert(value);
  }
  return huge.size() >= 2 && count * kOneHugeIn >= std::ssize(low);
}

// The type that the content evidently has in place of `dtype`.
std::optional<DType> other_width(std::string_view content, DType dtype) {
  if (dtype == DType::kI64 && holds_int32(content)) return DType::kI32;
  const bool has_pairs = content.size() % (2 * size_of(dtype)) == 0;
  if (has_pairs && dtype == DType::kI32 && holds_int64(content)) return DType::kI64;
  if (has_pairs && is_float(dtype) && dtype != DType::kF64 && holds_wider_floats(content, dtype))
    return dtype == DType::kF32 ? DType::kF64 : DType::kF32;
  return std::nullopt;
}

bool is_dynamic(const Axis& axis) { return axis.max != axis.min; }

std::vector<int64_t> raw_shape(const fs::path& path, int64_t bytes, const TensorInfo& port,
                               RawShape allowed) {
  std::vector<int64_t> shape;
  for (const Axis& axis : port.axes) shape.push_back(axis.opt);
  const auto size = [&] { return element_count(shape) * static_cast<int64_t>(size_of(port.dtype)); };
  const int64_t tuned_bytes = size();
  if (tuned_bytes == bytes) return shape;
  const std::string tuned_shape = shape_text(shape);
  const auto axis = std::ranges::find_if(port.axes, is_dynamic);
  if (std::ranges::count_if(port.axes, is_dynamic) == 1 && (allowed == RawShape::kAnyExtent || !axis->max)) {
    int64_t& extent = shape[axis - port.axes.begin()];
    extent = 1;
    extent = floor_div(bytes, size());
    if (size() == bytes) return shape;
  }
  const std::string_view opt = bytes * 2 == tuned_bytes   ? ", so its elements may be half as wide"
                               : bytes == tuned_bytes * 2 ? ", so its elements may be twice as wide"
                                                          : "";
  fail_invalid(
      "the raw file '{}' holds {} bytes, but '{}' as {} {} takes {}{}; check its type and shape, or write it "
      "with numpy.save, which records them",
      path.string(), bytes, port.name, name_of(port.dtype), tuned_shape, tuned_bytes, opt);
}

}  // namespace

Tensor read_raw_tensor(const fs::path& path, const TensorInfo& port, RawShape allowed) {
  const auto file = MappedFile::open(path, "array file");
  reject_placeholder_file(*file, path, "array file");
  if (is_text(file->text(), port.dtype)) {
    fail_invalid(
        "the file '{}' holds text, not the raw {} elements of '{}'; read it with numpy.loadtxt, and write it "
        "with numpy.save",
        path.string(), name_of(port.dtype), port.name);
  }
  if (const std::optional<DType> other = other_width(file->text(), port.dtype);
      other && std::ranges::any_of(port.axes, is_dynamic)) {
    fail_invalid(
        "the raw file '{0}' seems to hold {1}, but '{2}' is {3}; write it with astype(\"{3}\"), or with "
        "numpy.save, which records the type",
        path.string(), name_of(*other), port.name, name_of(port.dtype));
  }
  Tensor tensor(port.dtype == DType::kBool ? DType::kU8 : port.dtype,
                raw_shape(path, std::ssize(file->bytes()), port, allowed));
  std::ranges::copy(file->bytes(), tensor.data());
  return converted(tensor, port.dtype);
}

}  // namespace castiron
