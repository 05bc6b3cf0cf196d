// The leading parameters of each kernel: dims in the compiler, and numbers in a run. Plans rely on their
// order.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

namespace castiron::cpu {

/// Where the elements of an array of rank 4 lie in its buffer.
template <class T>
struct Strided {
  T offset;
  std::array<T, 4> strides;
};

/// Packed weights are one matrix for all batches, and need no `b`.
template <class T>
struct MatMulSizes {
  T groups, heads, rows, size_k, columns;
  Strided<T> a, b;
};

template <class T>
struct ConvSizes {
  T images, height, width, output_height, output_width, top, left;
  Strided<T> x;
};

template <class T>
struct AttentionSizes {
  T batches, heads, queries, keys, size_k, value_depth;
  Strided<T> q, k, v, result, bias;
};

template <class T>
struct MomentsSizes {
  T images, pixels, channels, offset, image_stride, pixel_stride;
};

/// For Scan and Scatter.
template <class T>
struct AxisSizes {
  T outer, extent, inner;
};

template <class T>
struct TopKSizes {
  T rows, extent, k;
};

template <class T>
struct NmsSizes {
  T groups, classes, count;
};

template <template <class> class Sizes>
constexpr size_t kParameterCount = sizeof(Sizes<int64_t>) / sizeof(int64_t);

template <template <class> class Sizes>
Sizes<int64_t> read_sizes(std::span<const int64_t> parameters) {
  Sizes<int64_t> sizes;
  std::memcpy(&sizes, parameters.data(), sizeof(sizes));
  return sizes;
}

/// The first element of matrix [i, j] of an array.
template <class T>
T* matrix_at(std::byte* buffer, const Strided<int64_t>& array, int64_t i, int64_t j) {
  return reinterpret_cast<T*>(buffer) + array.offset + i * array.strides[0] + j * array.strides[1];
}

}  // namespace castiron::cpu
