#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/scalar.h"
#include "castiron/tensor.h"

namespace castiron {

/// The product of the extents. A negative extent, or a product beyond any memory, is invalid.
int64_t element_count(std::span<const int64_t> shape);

/// Removes those of the ascending `axes` whose extent is 1.
void drop_unit_axes(std::vector<int64_t>& shape, std::span<const int> axes);

/// Row-major strides, in elements.
std::vector<int64_t> dense_strides(std::span<const int64_t> shape);

/// Converts `count` elements as Fn::kCast does.
void convert_elements(const void* source, DType from, void* destination, DType to, int64_t count);

/// `tensor` as `dtype`; it shares the elements if it already has that type.
Tensor converted(const Tensor& tensor, DType dtype);
/// The same with elements of its own, which may be changed.
Tensor converted_copy(const Tensor& tensor, DType dtype);

/// The first element that converted() would wrap, or make infinite.
std::optional<double> first_beyond(const Tensor& tensor, DType dtype);

/// `fn` of operands of one shape. `dtype` is the result's.
Tensor mapped(Fn fn, DType dtype, std::span<const Tensor> operands);

/// The dense copy of the view in which `index` is element `offset + index · strides` of `source`.
Tensor strided_copy(const Tensor& source, std::vector<int64_t> shape, std::span<const int64_t> strides,
                    int64_t offset = 0);

Tensor tensor_of_ints(std::span<const int64_t> values, std::vector<int64_t> shape, DType dtype = DType::kI64);
Tensor tensor_of_doubles(std::span<const double> values, std::vector<int64_t> shape,
                         DType dtype = DType::kF32);
Tensor scalar_tensor(double value, DType dtype);
std::vector<int64_t> to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);

/// The lowest or highest value of a type, infinite for floats, as a rank-0 tensor.
Tensor lowest_value(DType dtype);
Tensor highest_value(DType dtype);

/// Whether the tensor has elements and all of them have the same bits.
bool is_uniform(const Tensor& tensor);

/// Element number `index`, as a rank-0 tensor.
Tensor element_at(const Tensor& tensor, int64_t index);

/// Whether type, shape and bits are equal.
bool identical(const Tensor& a, const Tensor& b);

inline std::span<const std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.data(), tensor.byte_size()};
}

}  // namespace castiron
