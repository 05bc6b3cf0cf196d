#include "base/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::string_view, kDTypeCount> kTypeCodes = {"b1", "i1", "u1", "i2", "u2", "i4", "u4",
                                                                  "i8", "u8", "f2", "V2", "f4", "f8"};

struct Header {
  DType dtype = DType::kF32;
  bool big_endian = false;
  bool column_major = false;
  std::vector<int64_t> shape;
};

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view why) {
  fail_invalid("the array file '{}' {}; write it with numpy.save", path.string(), why);
}

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::filesystem::path path) : rest_(text), path_(std::move(path)) {}

  Header parse() {
    std::optional<std::string_view> type;
    std::optional<bool> column_major;
    std::optional<std::vector<int64_t>> shape;
    expect(take("{"));
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(take(":"));
      if (key == "descr") {
        if (take("[")) refuse(path_, "holds records, not an array of numbers");
        type = quoted();
      } else if (key == "fortran_order") {
        column_major = take("True");
        expect(*column_major || take("False"));
      } else {
        expect(key == "shape");
        shape = extents();
      }
      take(",");
    }
    expect(type && column_major && shape);
    return {dtype_of(*type), type->starts_with('>'), *column_major, *shape};
  }

 private:
  void expect(bool holds) const {
    if (!holds) refuse(path_, "has a damaged header");
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view quoted() {
    const std::string_view quote = take("'") ? "'" : "\"";
    expect(quote == "'" || take(quote));
    const size_t end = rest_.find(quote);
    expect(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::vector<int64_t> extents() {
    std::vector<int64_t> shape;
    expect(take("("));
    while (!take(")")) {
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      expect(error == std::errc() && extent >= 0);
      shape.push_back(extent);
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long integers.
      take(",");
    }
    return shape;
  }

  DType dtype_of(std::string_view type) const {
    const std::string_view code = type.substr(std::min(type.find_first_not_of("<>|="), type.size()));
    const auto* found = std::ranges::find(kTypeCodes, code);
    if (found == kTypeCodes.end()) {
      fail_unsupported(
          "the array file '{}' has the element type '{}'; convert it with astype() to bools, integers, or "
          "floats of at most 64 bits",
          path_.string(), type);
    }
    return static_cast<DType>(found - kTypeCodes.begin());
  }

  std::string_view rest_;
  std::filesystem::path path_;
};

/// Makes the stored elements what a Tensor holds: little-endian, and 0 or 1 for bools.
void normalize_elements(Tensor& tensor, bool big_endian) {
  const size_t width = size_of(tensor.dtype());
  for (size_t start = 0; big_endian && start < tensor.byte_size(); start += width) {
    std::reverse(tensor.data() + start, tensor.data() + start + width);
  }
  if (tensor.dtype() != DType::kBool) return;
  for (uint8_t& element : tensor.values<uint8_t>()) element = element != 0 ? 1 : 0;
}

std::vector<int64_t> column_major_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides = dense_strides(std::vector(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  return strides;
}

}  // namespace

bool starts_like_npy(std::string_view content) { return content.starts_with(kMagic); }

NpyReader::NpyReader(const std::filesystem::path& path) : path_(path) {
  const auto file = MappedFile::open(path, "array file");
  reject_placeholder_file(*file, path, "array file");
  source_ = [file, done = size_t{0}](std::span<std::byte> into) mutable {
    const std::span<const std::byte> part = file->bytes().subspan(done, into.size());
    std::ranges::copy(part, into.begin());
    file->release(part);
    done += part.size();
  };
  read_header(std::ssize(file->bytes()));
}

NpyReader::NpyReader(Source source, int64_t size, std::filesystem::path path)
    : source_(std::move(source)), path_(std::move(path)) {
  read_header(size);
}

void NpyReader::read_header(int64_t size) {
  const auto take = [&](int64_t count) {
    if (size < count) refuse(path_, "is truncated");
    std::string part(count, '\0');
    source_(std::as_writable_bytes(std::span(part)));
    size -= count;
    return part;
  };
  if (size < count_of(kMagic) || take(count_of(kMagic)) != kMagic)
    refuse(path_, "is not in NumPy's .npy format");
  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) refuse(path_, fmt::format("has the unknown format version {}", version));
  const std::string length_field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  const Header header = HeaderParser(take(length), path_).parse();
  // A double cannot overflow here, and it is exact for the size of any file.
  auto needed = static_cast<double>(size_of(header.dtype));
  for (const int64_t extent : header.shape) needed *= static_cast<double>(extent);
  if (needed > static_cast<double>(size)) {
    refuse(path_, fmt::format("is truncated: {} {} takes {} bytes, and it holds {}", name_of(header.dtype),
                              shape_text(header.shape), needed, size));
  }
  dtype_ = header.dtype;
  shape_ = header.shape;
  big_endian_ = header.big_endian;
  if (header.column_major) column_major_ = read_elements(shape_);
}

Tensor NpyReader::read_elements(std::vector<int64_t> shape) {
  Tensor tensor(dtype_, std::move(shape));
  source_({tensor.data(), tensor.byte_size()});
  normalize_elements(tensor, big_endian_);
  return tensor;
}

Tensor NpyReader::next_rows(int64_t count) {
  ensure(!shape_.empty() && count <= shape_[0] - rows_read_, "rows beyond the array");
  std::vector<int64_t> shape = shape_;
  shape[0] = count;
  const int64_t first = std::exchange(rows_read_, rows_read_ + count);
  return column_major_ ? strided_copy(*column_major_, shape, column_major_strides(shape_), first)
                       : read_elements(shape);
}

Tensor NpyReader::read_all() {
  return column_major_ ? strided_copy(*column_major_, shape_, column_major_strides(shape_))
                       : read_elements(shape_);
}

void write_npy(const Tensor& tensor, AtomicFile& file) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPreambleBytes = 10;
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
      size_of(tensor.dtype()) == 1 ? '|' : '<', kTypeCodes.at(static_cast<size_t>(tensor.dtype())),
      join(tensor.shape(), " ", [](int64_t n) { return fmt::format("{},", n); }));
  header.resize(round_up(kPreambleBytes + count_of(header) + 1, kAlignment) - kPreambleBytes, ' ');
  header.back() = '\n';
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(header.size()),
                                                  static_cast<char>(header.size() >> 8U)};
  file.write(std::string(kMagic).append(version_and_length.data(), version_and_length.size()) + header);
  file.write(bytes_of(tensor));
}

}  // namespace castiron
