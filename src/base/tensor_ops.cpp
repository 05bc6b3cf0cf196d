#include "base/tensor_ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/text.h"

namespace castiron {
namespace {

template <class T>
void copy_axes(const T* source, T*& destination, std::span<const int64_t> shape, const int64_t* strides) {
  if (shape.size() == 1) {
    for (int64_t i = 0; i < shape[0]; ++i) destination[i] = source[i * strides[0]];
    destination += shape[0];
    return;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    copy_axes(source + i * strides[0], destination, shape.subspan(1), strides + 1);
  }
}

Tensor extreme_value(DType dtype, bool highest) {
  if (is_float(dtype)) return scalar_tensor(highest ? HUGE_VAL : -HUGE_VAL, dtype);
  Tensor result(dtype, {});
  visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      result.values<T>()[0] = highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    }
  });
  return result;
}

template <class T>
Tensor tensor_of(std::span<const T> values, DType from, std::vector<int64_t> shape, DType dtype) {
  Tensor result(dtype, std::move(shape));
  ensure(result.size() == std::ssize(values), "the values do not fill the tensor's shape");
  convert_elements(values.data(), from, result.data(), dtype, result.size());
  return result;
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor, DType to) {
  std::vector<T> result(tensor.size());
  convert_elements(tensor.data(), tensor.dtype(), result.data(), to, tensor.size());
  return result;
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > limits::kRank)
    fail_unsupported("a tensor has {} axes, over the limit of {}", shape.size(), limits::kRank);
  // An empty tensor has strides too, and they must not overflow.
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail_invalid("the shape {} has a negative extent", shape_text(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > limits::kElements)
      fail_invalid("a tensor of shape {} is larger than any memory", shape_text(shape));
  }
  return contains(shape, 0) ? 0 : count;
}

void drop_unit_axes(std::vector<int64_t>& shape, std::span<const int> axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (shape[*axis] == 1) shape.erase(shape.begin() + *axis);
  }
}

std::vector<int64_t> dense_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (int axis = count_of(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

void convert_elements(const void* source, DType from, void* destination, DType to, int64_t count) {
  visit_dtype(from, [&]<class From>(From) {
    visit_dtype(to, [&]<class To>(To) {
      std::transform(static_cast<const From*>(source), static_cast<const From*>(source) + count,
                     static_cast<To*>(destination), [](From value) { return convert<To>(value); });
    });
  });
}

Tensor converted(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : converted_copy(tensor, dtype);
}

Tensor converted_copy(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  convert_elements(tensor.data(), tensor.dtype(), result.data(), dtype, tensor.size());
  return result;
}

std::optional<double> first_beyond(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == DType::kF32 && dtype == DType::kF16) {
    // All of a model's weights come this way, and a count is vectorised.
    constexpr float kRoundsToInfinity = 65520;
    const auto overflows = [](float x) {
      return std::abs(x) >= kRoundsToInfinity && std::abs(x) < HUGE_VALF;
    };
    const std::span values = tensor.values<float>();
    if (std::ranges::count_if(values, overflows) == 0) return std::nullopt;
    return *std::ranges::find_if(values, overflows);
  }
  const std::vector<double> before = to_doubles(tensor);
  const std::vector<double> after = to_doubles(converted(tensor, dtype));
  const auto fits = [&](double x, double y) {
    return is_float(dtype) ? std::isinf(x) == std::isinf(y) : x == y;
  };
  const auto found = std::ranges::mismatch(before, after, fits).in1;
  return found == before.end() ? std::nullopt : std::optional(*found);
}

Tensor mapped(Fn fn, DType dtype, std::span<const Tensor> operands) {
  const Tensor& first = operands[0];
  if (fn == Fn::kCast || (fn == Fn::kSaturate && dtype == DType::kF8)) return converted(first, dtype);
  if (fn == Fn::kNarrow) {
    if (const std::optional<double> value = first_beyond(first, dtype))
      fail_invalid("the value {} is beyond the range of {}; change --io-format", *value, name_of(dtype));
    return converted(first, dtype);
  }
  if (fn == Fn::kSaturate) {
    const float least = dtype == DType::kI8 ? -128 : 0;
    Tensor nearest(DType::kF32, first.shape());
    std::ranges::transform(first.values<float>(), nearest.values<float>().begin(),
                           [&](float x) { return std::clamp(std::nearbyint(x), least, least + 255); });
    return converted(nearest, dtype);
  }
  if (fn == Fn::kSelect || fn == Fn::kBitcast) {
    Tensor result(dtype, first.shape());
    const size_t width = size_of(dtype);
    for (int64_t i = 0; i < result.size(); ++i) {
      const Tensor& chosen = fn == Fn::kBitcast ? first : operands[first.values<bool>()[i] ? 1 : 2];
      std::memcpy(result.data() + i * width, chosen.data() + i * width, width);
    }
    return result;
  }
  const DType wide = register_type(first.dtype());
  Tensor result(register_type(dtype), first.shape());
  apply_elements(fn, wide, converted(first, wide).data(), converted(operands.back(), wide).data(),
                 result.data(), result.size());
  return converted(result, dtype);
}

Tensor strided_copy(const Tensor& source, std::vector<int64_t> shape, std::span<const int64_t> strides,
                    int64_t offset) {
  Tensor result(source.dtype(), std::move(shape));
  if (result.size() == 0) return result;
  // Merging neighbouring axes keeps the innermost loop long.
  std::vector<int64_t> extents{1};
  std::vector<int64_t> steps{0};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t extent = result.shape()[axis];
    if (extent == 1) continue;
    if (extents.back() == 1 || steps.back() == strides[axis] * extent) {
      extents.back() *= extent;
      steps.back() = strides[axis];
    } else {
      extents.push_back(extent);
      steps.push_back(strides[axis]);
    }
  }
  visit_dtype(source.dtype(), [&]<class T>(T) {
    T* destination = result.values<T>().data();
    copy_axes(source.values<T>().data() + offset, destination, extents, steps.data());
  });
  return result;
}

Tensor tensor_of_ints(std::span<const int64_t> values, std::vector<int64_t> shape, DType dtype) {
  return tensor_of(values, DType::kI64, std::move(shape), dtype);
}

Tensor tensor_of_doubles(std::span<const double> values, std::vector<int64_t> shape, DType dtype) {
  return tensor_of(values, DType::kF64, std::move(shape), dtype);
}

Tensor scalar_tensor(double value, DType dtype) { return tensor_of_doubles({&value, 1}, {}, dtype); }

std::vector<int64_t> to_ints(const Tensor& tensor) { return to_vector<int64_t>(tensor, DType::kI64); }

std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor, DType::kF64); }

Tensor lowest_value(DType dtype) { return extreme_value(dtype, false); }

Tensor highest_value(DType dtype) { return extreme_value(dtype, true); }

bool is_uniform(const Tensor& tensor) {
  const size_t width = size_of(tensor.dtype());
  return tensor.size() > 0 &&
         std::memcmp(tensor.data(), tensor.data() + width, tensor.byte_size() - width) == 0;
}

Tensor element_at(const Tensor& tensor, int64_t index) { return strided_copy(tensor, {}, {}, index); }

bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() == 0 || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

}  // namespace castiron
