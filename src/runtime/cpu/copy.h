#pragma once

#include <cstddef>
#include <cstdint>

namespace castiron::cpu {

struct Extent {
  int64_t rows = 1;
  int64_t columns = 1;

  int64_t size() const { return rows * columns; }
};

/// In elements.
struct Strides {
  int64_t row = 0;
  int64_t column = 1;
};

/// Calls `visitor(T{})` with the unsigned integer type of `width` bytes.
template <class Visitor>
decltype(auto) visit_width(size_t width, Visitor visitor) {
  switch (width) {
    case 1: return visitor(uint8_t{});
    case 2: return visitor(uint16_t{});
    case 4: return visitor(uint32_t{});
    default: return visitor(uint64_t{});
  }
}

/// Copies a matrix of elements of `width` bytes. The source's strides may be 0 or negative.
void copy_matrix(void* to, Strides to_strides, const void* from, Strides from_strides, Extent extent,
                 size_t width);

}  // namespace castiron::cpu
