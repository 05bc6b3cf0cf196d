// Weights of four or eight bits, as the kernels of both devices read them.
#pragma once

#include <span>
#include <string>

#include "base/dtype.h"
#include "base/numeric.h"
#include "castiron/compiler.h"

namespace castiron {

/// A matrix [K, N] whose columns are cut into blocks along K. A weight is (code - zero point) * scale, with
/// the scale and the zero point of its block. In kFp8, a code is a float8 E4M3, and the zero point is 0.
///
/// It is stored in panels of 16 columns. A panel has rows of 16 items, one for each column: first the codes,
/// in 32-bit words that hold consecutive k from their lowest bits up; then the scales; then the zero points,
/// which are bytes. K is padded to a multiple of 32, and N to whole panels, with weights of 0.
struct BlockLayout {
  static constexpr int64_t kPanelColumns = 16;
  static constexpr int64_t kPaddedK = 32;
  /// A block's length is a multiple of this.
  static constexpr int64_t kBlockUnit = 16;

  WeightFormat format = WeightFormat::kInt4;
  int64_t size_k = 0, columns = 0;
  /// The last block of a column may be shorter.
  int64_t block = 0;
  /// float32, float16 or bfloat16.
  DType scale_dtype = DType::kF32;
  /// If not, every zero point is usual_zero_point().
  bool has_zero_points = false;

  int bits() const { return format == WeightFormat::kInt4 ? 4 : 8; }
  int codes_per_word() const { return 32 / bits(); }
  int usual_zero_point() const { return format == WeightFormat::kFp8 ? 0 : 1 << (bits() - 1); }
  int64_t padded_k() const { return round_up(size_k, kPaddedK); }
  int64_t blocks() const { return ceil_div(padded_k(), block); }
  int64_t panels() const { return ceil_div(columns, kPanelColumns); }

  /// In bytes, from the start of a panel.
  int64_t scales_offset() const { return padded_k() / codes_per_word() * kPanelColumns * 4; }
  int64_t zero_points_offset() const {
    return scales_offset() + blocks() * kPanelColumns * static_cast<int64_t>(size_of(scale_dtype));
  }
  int64_t panel_bytes() const {
    return zero_points_offset() + (has_zero_points ? blocks() * kPanelColumns : 0);
  }

  /// "int4 in blocks of 32 with float16 scales"
  std::string to_string() const;
  bool operator==(const BlockLayout&) const = default;
};

/// The codes, scales and zero points of one column, with its padding.
struct BlockColumn {
  explicit BlockColumn(const BlockLayout& layout);

  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<uint8_t> zero_points;
};

class BlockMatrix {
 public:
  /// All of its weights are 0.
  explicit BlockMatrix(const BlockLayout& layout);

  const BlockLayout& layout() const { return layout_; }
  /// int32 [panels, words of a panel].
  const Tensor& words() const { return words_; }

  void read(int64_t column, BlockColumn& content) const;
  /// The layout must hold the scales and zero points exactly. Threads may write different columns.
  void write(int64_t column, const BlockColumn& content);

  /// The weights as [N, K].
  Tensor decoded(DType dtype) const;

 private:
  BlockLayout layout_;
  Tensor words_;
};

/// One column of one of several matrices.
struct ColumnOf {
  const BlockMatrix* matrix = nullptr;
  int64_t column = 0;
};

/// The matrix of these columns, whose own matrices agree in format, K and block.
BlockMatrix join_columns(std::span<const ColumnOf> columns);

/// Between a code of kFp8 and its value.
inline float from_e4m3(uint8_t code) { return static_cast<float>(std::bit_cast<Float8>(code)); }
inline uint8_t to_e4m3(float value) { return Float8(value).bits; }

}  // namespace castiron
