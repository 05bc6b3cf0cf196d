// Indices over a tile, and the reads and writes through them.
#pragma once

#include <optional>

#include "runtime/cpu/loops/tile.h"

namespace castiron::cpu {

/// Wraps, as the indices under a false guard may be anything.
inline int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(c));
}

/// The int64 `base + extra + row * strides.row + column * strides.column`.
struct Address {
  Tile base, extra;
  Strides strides;

  int64_t at(int64_t row, int64_t column) const {
    const int64_t start = multiply_add(1, base.at<int64_t>(row, column), extra.at<int64_t>(row, column));
    return multiply_add(row, strides.row, multiply_add(column, strides.column, start));
  }
  bool is_affine() const { return base.uniform() && extra.uniform(); }
  bool has_affine_rows() const { return !base.wide && !extra.wide; }
  /// A stand-in that varies as the address does.
  Tile variation() const {
    return {nullptr, base.tall() || extra.tall() || strides.row != 0 ? 1 : 0,
            !has_affine_rows() || strides.column != 0};
  }
};

/// The value of a bool, if it is the same all over the tile.
std::optional<bool> common_value(const Tile& condition, Extent tile);

// These three put their result in `memory`, which can hold the tile, unless it already exists somewhere.

Tile address_values(const Address& address, Extent tile, std::byte* memory);
Tile test_range(const Address& address, const Tile& extent, Extent tile, std::byte* memory);
/// Gives 0 where the guard is false.
Tile load_tile(std::byte* buffer, Address address, const Tile& guard, size_t width, Extent tile,
               std::byte* memory);

void store_tile(std::byte* buffer, Address address, const Tile& value, size_t width, Extent tile);

}  // namespace castiron::cpu
