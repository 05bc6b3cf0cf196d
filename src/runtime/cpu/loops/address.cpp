#include "runtime/cpu/loops/address.h"

#include <algorithm>
#include <cstring>

namespace castiron::cpu {
namespace {

// A formula with divisions often walks evenly through the columns of one tile. It then needs no gathering.
void straighten(Address& address, int64_t columns) {
  if (!address.extra.wide || address.extra.tall() || columns < 2) return;
  const int64_t* offsets = address.extra.row<int64_t>(0);
  const int64_t step = multiply_add(-1, offsets[0], offsets[1]);
  for (int64_t i = 2; i < columns; ++i) {
    if (offsets[i] != multiply_add(i, step, offsets[0])) return;
  }
  address.extra.wide = false;
  address.strides.column = multiply_add(1, address.strides.column, step);
}

// How many of the first `count` bools equal `value` without a break.
int64_t run_length(const bool* bools, int64_t count, bool value) {
  const void* other = std::memchr(bools, value ? 0 : 1, count);
  return other != nullptr ? static_cast<const bool*>(other) - bools : count;
}

// Copies the runs of each row in which the guard holds.
void load_runs(const std::byte* buffer, const Address& address, const Tile& guard, size_t width,
               Extent extent, std::byte* memory) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = 0; column < extent.columns;) {
      const bool holds = guard.at<bool>(row, column);
      const int64_t rest = extent.columns - column;
      const int64_t count = guard.wide ? run_length(guard.row<bool>(row) + column, rest, holds) : rest;
      if (holds) {
        copy_matrix(memory, {}, buffer + address.at(row, column) * static_cast<int64_t>(width),
                    address.strides, {1, count}, width);
      } else {
        std::memset(memory, 0, count * width);
      }
      memory += count * width;
      column += count;
    }
  }
}

template <class T>
void gather(const T* buffer, Address address, Tile guard, Extent extent, T* memory) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = 0; column < extent.columns; ++column) {
      *memory++ = guard.at<bool>(row, column) ? buffer[address.at(row, column)] : T{0};
    }
  }
}

template <class T>
void scatter(T* buffer, Address address, Tile value, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = 0; column < extent.columns; ++column) {
      buffer[address.at(row, column)] = value.at<T>(row, column);
    }
  }
}

// Whether 0 <= address < limit is the same all over the tile, as seen from its corners.
std::optional<bool> common_range(const Address& address, int64_t limit, Extent tile) {
  const int64_t down = (tile.rows - 1) * address.strides.row;
  const int64_t across = (tile.columns - 1) * address.strides.column;
  const int64_t low = address.at(0, 0) + std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0);
  const int64_t high = low + std::abs(down) + std::abs(across);
  if (high < 0 || low >= limit) return false;
  return low >= 0 && high < limit ? std::optional(true) : std::nullopt;
}

}  // namespace

std::optional<bool> common_value(const Tile& condition, Extent tile) {
  const bool first = condition.at<bool>();
  if (condition.uniform()) return first;
  Extent extent = varying_extent(tile, condition);
  if (condition.is_dense(extent)) extent = {1, extent.size()};
  for (int64_t row = 0; row < extent.rows; ++row) {
    if (run_length(condition.row<bool>(row), extent.columns, first) < extent.columns) return std::nullopt;
  }
  return first;
}

Tile address_values(const Address& address, Extent tile, std::byte* memory) {
  const Address copy = address;
  const Extent extent = varying_extent(tile, copy.variation());
  auto* values = reinterpret_cast<int64_t*>(memory);
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t column = 0; column < extent.columns; ++column) *values++ = copy.at(row, column);
  }
  return Tile::dense(memory, extent);
}

Tile test_range(const Address& address, const Tile& extent, Extent tile, std::byte* memory) {
  auto* results = reinterpret_cast<bool*>(memory);
  if (address.is_affine() && extent.uniform()) {
    if (const std::optional<bool> common = common_range(address, extent.at<int64_t>(), tile)) {
      *results = *common;
      return {memory};
    }
  }
  const Extent varying = varying_extent(tile, address.variation(), extent);
  for (int64_t row = 0; row < varying.rows; ++row, results += varying.columns) {
    if (address.has_affine_rows() && address.strides.column == 1 && !extent.wide) {
      const int64_t begin = std::clamp<int64_t>(-address.at(row, 0), 0, varying.columns);
      const int64_t end = std::clamp(extent.at<int64_t>(row) - address.at(row, 0), begin, varying.columns);
      std::fill_n(results, varying.columns, false);
      std::fill(results + begin, results + end, true);
      continue;
    }
    for (int64_t column = 0; column < varying.columns; ++column) {
      const int64_t index = address.at(row, column);
      results[column] = index >= 0 && index < extent.at<int64_t>(row, column);
    }
  }
  return Tile::dense(memory, varying);
}

Tile load_tile(std::byte* buffer, Address address, const Tile& guard, size_t width, Extent tile,
               std::byte* memory) {
  const std::optional<bool> common = common_value(guard, tile);
  if (common == false) {
    std::memset(memory, 0, sizeof(int64_t));
    return {memory};
  }
  straighten(address, tile.columns);
  const Tile mask = common ? Tile{guard.data} : guard;
  const Extent extent = varying_extent(tile, address.variation(), mask);
  if (common && address.is_affine()) {
    std::byte* first = buffer + address.at(0, 0) * static_cast<int64_t>(width);
    if (extent.columns == 1 || address.strides.column == 1) {
      return {first, extent.rows > 1 ? address.strides.row : 0, extent.columns > 1};
    }
    copy_matrix(memory, {extent.columns, 1}, first, address.strides, extent, width);
  } else if (address.has_affine_rows() && extent.columns >= 8) {
    load_runs(buffer, address, mask, width, extent, memory);
  } else {
    visit_width(width, [&]<class T>(T) {
      gather(reinterpret_cast<const T*>(buffer), address, mask, extent, reinterpret_cast<T*>(memory));
    });
  }
  return Tile::dense(memory, extent);
}

void store_tile(std::byte* buffer, Address address, const Tile& value, size_t width, Extent tile) {
  straighten(address, tile.columns);
  const Extent extent = varying_extent(tile, address.variation());
  if (!address.has_affine_rows()) {
    visit_width(width, [&]<class T>(T) { scatter(reinterpret_cast<T*>(buffer), address, value, extent); });
    return;
  }
  const auto bytes = static_cast<int64_t>(width);
  const int64_t together = address.is_affine() ? extent.rows : 1;
  for (int64_t row = 0; row < extent.rows; row += together) {
    copy_matrix(buffer + address.at(row, 0) * bytes, address.strides,
                value.data + row * value.row_stride * bytes, value.strides(), {together, extent.columns},
                width);
  }
}

}  // namespace castiron::cpu
