#include "runtime/cpu/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace castiron::cpu {
namespace {

template <class T>
void copy_elements(T* to, Strides to_strides, const T* from, Strides from_strides, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row, to += to_strides.row, from += from_strides.row) {
    if (to_strides.column == 1 && from_strides.column == 1) {
      std::memcpy(to, from, extent.columns * sizeof(T));
    } else if (to_strides.column == 1 && from_strides.column == 0) {
      std::fill_n(to, extent.columns, T{*from});
    } else {
      for (int64_t i = 0; i < extent.columns; ++i) to[i * to_strides.column] = from[i * from_strides.column];
    }
  }
}

void transpose_4x4(uint32_t* to, int64_t to_stride, const uint32_t* from, int64_t from_stride) {
  using Four = uint32_t __attribute__((vector_size(16)));
  const auto zip = [](const std::array<Four, 4>& x) {
    return std::array<Four, 4>{
        __builtin_shufflevector(x[0], x[2], 0, 4, 1, 5), __builtin_shufflevector(x[0], x[2], 2, 6, 3, 7),
        __builtin_shufflevector(x[1], x[3], 0, 4, 1, 5), __builtin_shufflevector(x[1], x[3], 2, 6, 3, 7)};
  };
  std::array<Four, 4> lines;
  for (int i = 0; i < 4; ++i) std::memcpy(&lines[i], from + i * from_stride, sizeof(Four));
  lines = zip(zip(lines));
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &lines[i], sizeof(Four));
}

// The rows of `to` are contiguous, and so are the columns of `from`.
void transpose(uint32_t* to, int64_t to_stride, const uint32_t* from, int64_t from_stride, Extent extent) {
  const int64_t rows = extent.rows / 4 * 4;
  const int64_t columns = extent.columns / 4 * 4;
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      transpose_4x4(to + row * to_stride + column, to_stride, from + column * from_stride + row, from_stride);
    }
  }
  copy_elements(to + columns, {1, to_stride}, from + columns * from_stride, {from_stride, 1},
                {extent.columns - columns, rows});
  copy_elements(to + rows * to_stride, {to_stride, 1}, from + rows, {1, from_stride},
                {extent.rows - rows, extent.columns});
}

}  // namespace

void copy_matrix(void* to, Strides to_strides, const void* from, Strides from_strides, Extent extent,
                 size_t width) {
  if (extent.size() == 0) return;
  if (to_strides.row == extent.columns * to_strides.column &&
      from_strides.row == extent.columns * from_strides.column) {
    extent = {1, extent.size()};
  } else if (extent.rows > 1 && (extent.columns == 1 || (to_strides.row == 1 && to_strides.column != 1))) {
    std::swap(extent.rows, extent.columns);
    std::swap(to_strides.row, to_strides.column);
    std::swap(from_strides.row, from_strides.column);
  }
  if (width == 4 && to_strides.column == 1 && from_strides.row == 1 && from_strides.column > 1) {
    transpose(static_cast<uint32_t*>(to), to_strides.row, static_cast<const uint32_t*>(from),
              from_strides.column, extent);
    return;
  }
  visit_width(width, [&]<class T>(T) {
    copy_elements(static_cast<T*>(to), to_strides, static_cast<const T*>(from), from_strides, extent);
  });
}

}  // namespace castiron::cpu
