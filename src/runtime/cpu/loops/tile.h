#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/cpu/copy.h"

namespace castiron::cpu {

constexpr int kMostAxes = 32;
/// No tile has more elements.
constexpr int64_t kTileCapacity = 4096;
/// Tiles of this size leave room for a few more in the first-level cache.
constexpr int64_t kTileSize = 2048;

/// A value of a loop program over a tile. One that is the same in all rows, or all along a row, is held once.
struct Tile {
  std::byte* data = nullptr;
  int64_t row_stride = 0;  ///< In elements.
  bool wide = false;

  static Tile dense(std::byte* data, Extent extent) {
    return {data, extent.rows > 1 ? extent.columns : 0, extent.columns > 1};
  }

  bool tall() const { return row_stride != 0; }
  bool uniform() const { return !tall() && !wide; }
  Strides strides() const { return {row_stride, wide ? 1 : 0}; }
  /// Whether it holds each element of `extent`, with no gaps.
  bool is_dense(Extent extent) const {
    return (extent.rows == 1 || row_stride == extent.columns) && (wide || extent.columns == 1);
  }

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data) + index * row_stride;
  }
  template <class T>
  T at(int64_t row_index = 0, int64_t column = 0) const {
    return row<T>(row_index)[wide ? column : 0];
  }
};

/// The part of `tile` over which a function of `values` varies.
template <class... Tiles>
Extent varying_extent(Extent tile, const Tiles&... values) {
  return {(values.tall() || ...) ? tile.rows : 1, (values.wide || ...) ? tile.columns : 1};
}

}  // namespace castiron::cpu
