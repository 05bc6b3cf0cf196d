#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "castiron/error.h"

namespace castiron {

/// Element types. Plans store these numbers, so they never change. A bool is one byte, 0 or 1.
/// kF8, which is float8 E4M3, occurs only inside a plan: no input, output or file has it.
enum class DType : uint8_t {
  kBool,
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kF8
};

CASTIRON_API size_t size_of(DType dtype);

/// NumPy's name for the type, such as "float32".
CASTIRON_API std::string_view name_of(DType dtype);

/// A dense row-major array in host memory. Copies share the elements.
class CASTIRON_API Tensor {
 public:
  /// An empty float32 vector.
  Tensor() = default;

  /// Allocates zeroed elements, aligned to 64 bytes.
  Tensor(DType dtype, std::vector<int64_t> shape);

  /// Wraps existing elements, which `owner` (if given) keeps alive.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner = nullptr);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }
  const std::byte* data() const { return data_; }
  std::byte* data() { return data_; }

  /// The elements as `T`, which must match dtype().
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> values() {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(std::vector<int64_t> shape) const;
  /// This tensor if its elements were allocated by a Tensor. If it wraps someone else's, a copy.
  Tensor owned() const;

 private:
  DType dtype_ = DType::kF32;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  bool wraps_ = false;
};

}  // namespace castiron
