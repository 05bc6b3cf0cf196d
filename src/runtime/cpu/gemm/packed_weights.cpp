#include "runtime/cpu/gemm/packed_weights.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/numeric.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kNarrowBytes = 2;

// Whether `count` elements, `stride` apart, fit into `room`.
bool fits(int64_t count, int64_t stride, int64_t room) {
  return stride >= 0 && (stride == 0 ? count <= room : count - 1 <= (room - 1) / stride);
}

}  // namespace

PackedWeights::PackedWeights(const format::Weights& weights, const Signature& signature,
                             format::Layout layout)
    : matrices(weights.matrices()),
      size_k(weights.size_k()),
      columns(weights.columns()),
      data_(signature.constants[1].data()) {
  const DType dtype = dtype_ = checked_dtype(weights.dtype());
  const bool is_float32_sized = dtype == DType::kF32;
  const bool of_floats = layout != format::Layout::Quads16;
  expect(is_float32_sized || (of_floats && is_float(dtype) && size_of(dtype) == kNarrowBytes),
         "the type of the weights is unknown");
  if (layout == format::Layout::Blocks) {
    if (weights.layout() == layout) {
      load_blocks(weights, std::ssize(signature.constants[1]));
      return;
    }
    layout = format::Layout::Panels16;
  }
  if (!is_float32_sized) widen_ = find_conversion(dtype, DType::kF32);
  const auto size = static_cast<int64_t>(signature.constants[1].size() / size_of(dtype));
  expect(std::min({matrices, size_k, columns}) > 0 && columns <= size, "the weights have the wrong size");
  if (!of_floats || weights.layout() != format::Layout::Strided) {
    expect(weights.layout() == layout, "the layout of the weights is unknown");
    expect(size / matrices / size_k == round_up(columns, kPanelWidth), "the weights have the wrong size");
    return;
  }
  const Strides strides{weights.k_stride(), weights.column_stride()};
  const int64_t room = size - std::clamp<int64_t>(weights.offset(), 0, size);
  expect(matrices == 1 && weights.offset() >= 0 && size_k <= room / columns &&
             fits(size_k, strides.row, room) &&
             fits(columns, strides.column, room - (size_k - 1) * strides.row),
         "the weights have the wrong size");
  own_ = pack_matrix(data_ + weights.offset() * size_of(dtype), dtype, strides, {size_k, columns});
  data_ = own_.data();
}

void PackedWeights::load_blocks(const format::Weights& weights, int64_t bytes) {
  const auto own = static_cast<WeightFormat>(weights.format());
  expect(own > WeightFormat::kFloat && own <= WeightFormat::kInt4, "the format of the weights is unknown");
  const BlockLayout& layout =
      blocks_.emplace(BlockLayout{own, size_k, columns, weights.block(), dtype_, weights.has_zero_points()});
  expect(matrices == 1 && std::min({size_k, columns, layout.block}) > 0 &&
             std::max({size_k, columns, layout.block}) <= bytes &&
             layout.block % BlockLayout::kBlockUnit == 0 && bytes / layout.panels() == layout.panel_bytes(),
         "the weights have the wrong size");
}

PackedWeights::PackedWeights(Tensor panels, int64_t column_count)
    : matrices(panels.shape()[0]),
      size_k(panels.shape()[2]),
      columns(column_count),
      data_(panels.data()),
      own_(std::move(panels)) {}

PackedWeights PackedWeights::widened() const {
  if (!is_narrow()) return *this;
  Tensor panels(DType::kF32, {matrices, ceil_div(columns, kPanelWidth), size_k, kPanelWidth});
  widen_(data_, panels.data(), panels.size());
  return {panels, columns};
}

PackedWeights PackedWeights::with_paired_quads(int64_t run) const {
  Tensor panels(DType::kI32, {matrices, ceil_div(columns, kPanelWidth), size_k, kPanelWidth});
  const auto* from = reinterpret_cast<const int32_t*>(data_);
  int32_t* to = panels.values<int32_t>().data();
  for (int64_t runs = panels.size() / kPanelWidth / run; runs > 0; --runs) {
    for (int64_t pair = 0; pair < run / 2; ++pair, from += 2 * kPanelWidth) {
      for (int64_t column = 0; column < kPanelWidth; ++column) {
        *to++ = from[column];
        *to++ = from[kPanelWidth + column];
      }
    }
    const int64_t rest = run % 2 * kPanelWidth;
    to = std::copy_n(from, rest, to);
    from += rest;
  }
  return {panels, columns};
}

Panels PackedWeights::part(int64_t index, int64_t row, int64_t column, Extent extent, float* memory) const {
  if (!is_narrow()) return matrix(index).from(row, column);
  const int64_t stride = extent.rows * kPanelWidth;
  const int64_t first =
      index * packed_size({size_k, columns}) + (column / kPanelWidth * size_k + row) * kPanelWidth;
  for (int64_t panel = 0; panel < ceil_div(extent.columns, kPanelWidth); ++panel) {
    float* const to = memory + panel * stride;
    blocks_ ? widen_blocks(stored(), column / kPanelWidth + panel, row, extent.rows, to)
            : widen_(data_ + (first + panel * size_k * kPanelWidth) * kNarrowBytes, to, stride);
  }
  return {memory, stride};
}

Tensor pack_matrix(const std::byte* data, DType dtype, Strides strides, Extent extent) {
  Tensor panels(dtype, {1, ceil_div(extent.columns, kPanelWidth), extent.rows, kPanelWidth});
  const auto width = static_cast<int64_t>(size_of(dtype));
  // A band of rows at a time, so that a matrix whose rows are contiguous is read in runs.
  const int64_t band = strides.column == 1 ? 64 : extent.rows;
  for (int64_t row = 0; row < extent.rows; row += band) {
    for (int64_t column = 0; column < extent.columns; column += kPanelWidth) {
      copy_matrix(panels.data() + (column * extent.rows + row * kPanelWidth) * width, {kPanelWidth, 1},
                  data + (row * strides.row + column * strides.column) * width, strides,
                  {std::min(band, extent.rows - row), std::min(kPanelWidth, extent.columns - column)}, width);
    }
  }
  return panels;
}

}  // namespace castiron::cpu
