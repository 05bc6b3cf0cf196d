#include "castiron/tensor.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/system.h"
#include "base/tensor_ops.h"

namespace castiron {

size_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return sizeof(element); });
}

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, kDTypeCount + 1> kNames = {
      "bool",  "int8",   "uint8",   "int16",    "uint16",  "int32",   "uint32",
      "int64", "uint64", "float16", "bfloat16", "float32", "float64", "float8"};
  return kNames.at(static_cast<size_t>(dtype));
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  std::shared_ptr<std::byte> memory = allocate_zeroed(byte_size());
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(static_cast<std::byte*>(data)),
      owner_(std::move(owner)),
      wraps_(true) {}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  Tensor result(dtype_, std::move(shape), data_, owner_);
  if (result.size_ != size_) fail_invalid("cannot reshape {} elements to {}", size_, result.size_);
  result.wraps_ = wraps_;
  return result;
}

Tensor Tensor::owned() const {
  if (!wraps_) return *this;
  Tensor copy(dtype_, shape_);
  std::copy_n(data_, byte_size(), copy.data_);
  return copy;
}

}  // namespace castiron
