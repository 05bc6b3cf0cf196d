// NumPy's .npy files. NumPy has no bfloat16, so it is stored as ml_dtypes stores it: two opaque bytes, "V2".
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/files.h"
#include "castiron/tensor.h"

namespace castiron {

bool starts_like_npy(std::string_view content);

/// Reads an array from front to back, in any version of the format, byte order and axis order. Only a
/// column-major one is held in memory as a whole.
class NpyReader {
 public:
  /// Fills its argument with the next bytes.
  using Source = std::function<void(std::span<std::byte>)>;

  explicit NpyReader(const std::filesystem::path& path);
  /// `path` is for errors.
  NpyReader(Source source, int64_t size, std::filesystem::path path);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }

  /// The next `count` entries of the first axis, which must have that many left.
  Tensor next_rows(int64_t count);
  /// In place of next_rows().
  Tensor read_all();

 private:
  void read_header(int64_t size);
  Tensor read_elements(std::vector<int64_t> shape);

  Source source_;
  std::filesystem::path path_;
  DType dtype_ = DType::kF32;
  std::vector<int64_t> shape_;
  bool big_endian_ = false;
  std::optional<Tensor> column_major_;
  int64_t rows_read_ = 0;
};

/// Writes the whole of `file`, and leaves committing it to the caller.
void write_npy(const Tensor& tensor, AtomicFile& file);

}  // namespace castiron
