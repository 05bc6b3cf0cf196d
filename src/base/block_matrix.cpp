#include "base/block_matrix.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

constexpr int64_t kColumns = BlockLayout::kPanelColumns;

// A column's part of its panel.
template <class Byte>
struct ColumnPlaces {
  ColumnPlaces(Byte* data, const BlockLayout& layout, int64_t column)
      : panel(data + column / kColumns * layout.panel_bytes()),
        lane(column % kColumns),
        scale_bytes(static_cast<int64_t>(size_of(layout.scale_dtype))),
        scales(panel + layout.scales_offset() + lane * scale_bytes),
        zero_points(panel + layout.zero_points_offset() + lane) {}

  Byte* word(int64_t index) const { return panel + (index * kColumns + lane) * 4; }
  Byte* scale(int64_t block) const { return scales + block * kColumns * scale_bytes; }
  Byte& zero_point(int64_t block) const { return zero_points[block * kColumns]; }

  Byte* panel;
  int64_t lane, scale_bytes;
  Byte *scales, *zero_points;
};

// Gives each thread whole panels.
void for_each_column(const BlockLayout& layout, const std::function<void(int64_t, BlockColumn&)>& visit) {
  constexpr int64_t kColumnsAtOnce = 16 * kColumns;
  run_in_parallel(ceil_div(layout.columns, kColumnsAtOnce), [&](size_t part) {
    BlockColumn content(layout);
    const int64_t first = static_cast<int64_t>(part) * kColumnsAtOnce;
    for (int64_t column = first; column < std::min(first + kColumnsAtOnce, layout.columns); ++column)
      visit(column, content);
  });
}

}  // namespace

std::string BlockLayout::to_string() const {
  return fmt::format("{} in blocks of {} with {} scales{}",
                     format == WeightFormat::kFp8 ? "fp8" : fmt::format("int{}", bits()), block,
                     name_of(scale_dtype), has_zero_points ? " and zero points" : "");
}

BlockColumn::BlockColumn(const BlockLayout& layout)
    : codes(layout.padded_k(), layout.usual_zero_point()),
      scales(layout.blocks()),
      zero_points(layout.blocks(), layout.usual_zero_point()) {}

BlockMatrix::BlockMatrix(const BlockLayout& layout)
    : layout_(layout), words_(DType::kI32, {layout.panels(), layout.panel_bytes() / 4}) {}

void BlockMatrix::read(int64_t column, BlockColumn& content) const {
  const ColumnPlaces places(words_.data(), layout_, column);
  const int bits = layout_.bits();
  uint8_t* code = content.codes.data();
  for (int64_t index = 0; index < layout_.padded_k() * bits / 32; ++index) {
    uint32_t word = 0;
    std::memcpy(&word, places.word(index), sizeof(word));
    for (int shift = 0; shift < 32; shift += bits) *code++ = word >> shift & ((1U << bits) - 1);
  }
  visit_dtype(layout_.scale_dtype, [&]<class T>(T) {
    for (int64_t block = 0; block < std::ssize(content.scales); ++block) {
      content.scales[block] = convert<float>(*reinterpret_cast<const T*>(places.scale(block)));
      content.zero_points[block] = layout_.has_zero_points
                                       ? std::to_integer<uint8_t>(places.zero_point(block))
                                       : layout_.usual_zero_point();
    }
  });
}

void BlockMatrix::write(int64_t column, const BlockColumn& content) {
  const ColumnPlaces places(words_.data(), layout_, column);
  const int bits = layout_.bits();
  const uint8_t* code = content.codes.data();
  for (int64_t index = 0; index < layout_.padded_k() * bits / 32; ++index) {
    uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += bits) word |= uint32_t{*code++} << shift;
    std::memcpy(places.word(index), &word, sizeof(word));
  }
  visit_dtype(layout_.scale_dtype, [&]<class T>(T) {
    for (int64_t block = 0; block < std::ssize(content.scales); ++block) {
      *reinterpret_cast<T*>(places.scale(block)) = convert<T>(content.scales[block]);
      if (layout_.has_zero_points) places.zero_point(block) = std::byte{content.zero_points[block]};
    }
  });
}

Tensor BlockMatrix::decoded(DType dtype) const {
  Tensor result(dtype, {layout_.columns, layout_.size_k});
  for_each_column(layout_, [&](int64_t column, BlockColumn& content) {
    read(column, content);
    std::vector<float> values(layout_.size_k);
    for (int64_t k = 0; k < layout_.size_k; ++k) {
      const int64_t block = k / layout_.block;
      values[k] =
          content.scales[block] * (layout_.format == WeightFormat::kFp8
                                       ? from_e4m3(content.codes[k])
                                       : static_cast<float>(content.codes[k] - content.zero_points[block]));
    }
    convert_elements(values.data(), DType::kF32, result.data() + column * layout_.size_k * size_of(dtype),
                     dtype, layout_.size_k);
  });
  return result;
}

BlockMatrix join_columns(std::span<const ColumnOf> columns) {
  BlockLayout layout = columns[0].matrix->layout();
  layout.columns = std::ssize(columns);
  for (const ColumnOf& each : columns) {
    if (each.matrix->layout().scale_dtype != layout.scale_dtype) layout.scale_dtype = DType::kF32;
    layout.has_zero_points = layout.has_zero_points || each.matrix->layout().has_zero_points;
  }
  BlockMatrix joined(layout);
  for_each_column(layout, [&](int64_t column, BlockColumn& content) {
    columns[column].matrix->read(columns[column].column, content);
    joined.write(column, content);
  });
  return joined;
}

}  // namespace castiron
