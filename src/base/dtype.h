#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "castiron/tensor.h"

namespace castiron {

/// The types that a caller or a file may have, which are all before DType::kF8.
constexpr int kDTypeCount = static_cast<int>(DType::kF64) + 1;

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU16 || dtype == DType::kU32 || dtype == DType::kU64;
}

/// The type that arithmetic on `dtype` is done in: bool, int32, int64, uint64, float32 or float64.
constexpr DType register_type(DType dtype) {
  switch (dtype) {
    case DType::kI8:
    case DType::kU8:
    case DType::kI16:
    case DType::kU16: return DType::kI32;
    case DType::kU32: return DType::kI64;
    case DType::kF8:
    case DType::kF16:
    case DType::kBF16: return DType::kF32;
    default: return dtype;
  }
}

/// The largest finite float16.
constexpr double kLargestHalf = 65504;

/// IEEE binary16. Conversions round to nearest even.
struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude >= 0x47800000U) {
      result = magnitude > 0x7f800000U ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // The last place of 0.5f is that of a subnormal half, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13U & 1U)) >> 13U;
    }
    bits = static_cast<uint16_t>(result | (word >> 16U & 0x8000U));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t word = magnitude >= 0x7c00U
                              ? magnitude << 13U | 0x7f800000U
                              : std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude << 13U) * 0x1p112F);
    return std::bit_cast<float>(word | (bits & 0x8000U) << 16U);
  }
};

/// The upper half of a float32.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(nan ? 0x7fc0U : (word + 0x7fffU + (word >> 16U & 1U)) >> 16U);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }
};

/// The largest float8.
constexpr double kLargestFloat8 = 448;

/// E4M3, which has no infinity. Conversions round to nearest even, and saturate.
struct Float8 {
  static constexpr uint8_t kNan = 0x7f;

  uint8_t bits = 0;

  Float8() = default;
  explicit Float8(float value) {
    constexpr float kSmallestNormal = 0x1p-6F;
    const float magnitude = std::min<float>(std::abs(value), kLargestFloat8);
    const auto word = std::bit_cast<uint32_t>(magnitude);
    // A subnormal counts steps of 2^-9, which is the last place of 2^14. Otherwise 20 bits are rounded off.
    const uint32_t code =
        magnitude < kSmallestNormal
            ? std::bit_cast<uint32_t>(magnitude + 0x1p14F) - std::bit_cast<uint32_t>(0x1p14F)
            : (word - (120U << 23U) + 0x7ffffU + (word >> 20U & 1U)) >> 20U;
    bits = static_cast<uint8_t>((std::isnan(value) ? kNan : code) | (std::signbit(value) ? 0x80U : 0U));
  }
  explicit operator float() const {
    // A float16 with these bits behind its sign is 256 times smaller, subnormal or not.
    const auto half = static_cast<uint16_t>((bits & 0x80U) << 8U | (bits & 0x7fU) << 7U);
    return (bits & kNan) == kNan ? NAN : static_cast<float>(std::bit_cast<Half>(half)) * 256;
  }
};

/// Calls `visitor(T{})` with the C++ type of `dtype`'s register_type().
template <class Visitor>
decltype(auto) visit_register_type(DType dtype, Visitor visitor) {
  switch (register_type(dtype)) {
    case DType::kBool: return visitor(bool{});
    case DType::kI32: return visitor(int32_t{});
    case DType::kI64: return visitor(int64_t{});
    case DType::kU64: return visitor(uint64_t{});
    case DType::kF32: return visitor(float{});
    default: return visitor(double{});
  }
}

/// Calls `visitor(T{})` with the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor visitor) {
  switch (dtype) {
    case DType::kI8: return visitor(int8_t{});
    case DType::kU8: return visitor(uint8_t{});
    case DType::kI16: return visitor(int16_t{});
    case DType::kU16: return visitor(uint16_t{});
    case DType::kU32: return visitor(uint32_t{});
    case DType::kF8: return visitor(Float8{});
    case DType::kF16: return visitor(Half{});
    case DType::kBF16: return visitor(BFloat16{});
    default: return visit_register_type(dtype, visitor);
  }
}

constexpr bool is_8_bit_integer(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }
/// The types of quantized values.
constexpr bool is_8_bit(DType dtype) { return is_8_bit_integer(dtype) || dtype == DType::kF8; }

/// The result of a GEMM whose operands have this type.
constexpr DType sum_type(DType dtype) { return is_8_bit(dtype) ? register_type(dtype) : dtype; }

template <class T>
constexpr bool kIsNarrowFloat =
    std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> || std::is_same_v<T, Float8>;

/// The meaning of Fn::kCast. Integers wrap. A float becomes an integer by truncation, saturating at the
/// limits of the integer's register type (NaN gives 0), and then wraps. Anything but zero is true.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsNarrowFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<(sizeof(To) < 4), int32_t,
                                    std::conditional_t<std::is_same_v<To, uint32_t>, int64_t, To>>;
    using Limits = std::numeric_limits<Wide>;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(static_cast<Wide>(value));
    return value < 0 ? static_cast<To>(Limits::min()) : To{0};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace castiron
