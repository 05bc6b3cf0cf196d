#include "frontends/onnx/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"

namespace castiron::onnx {
namespace {

using enum Minifloat::Specials;

constexpr std::array kTypes = {
    ElementType{1, "float32", DType::kF32},
    ElementType{2, "uint8", DType::kU8},
    ElementType{3, "int8", DType::kI8},
    ElementType{4, "uint16", DType::kU16},
    ElementType{5, "int16", DType::kI16},
    ElementType{6, "int32", DType::kI32},
    ElementType{7, "int64", DType::kI64},
    ElementType{9, "bool", DType::kBool},
    ElementType{10, "float16", DType::kF16},
    ElementType{11, "float64", DType::kF64},
    ElementType{12, "uint32", DType::kU32},
    ElementType{13, "uint64", DType::kU64},
    ElementType{16, "bfloat16", DType::kBF16},
    ElementType{17, "float8e4m3fn", DType::kF16, 8, {3, 7, kAllOnesIsNan}},
    ElementType{18, "float8e4m3fnuz", DType::kF16, 8, {3, 8, kMinusZeroIsNan}},
    ElementType{19, "float8e5m2", DType::kF16, 8, {2, 15, kIeee}},
    ElementType{20, "float8e5m2fnuz", DType::kF16, 8, {2, 16, kMinusZeroIsNan}},
    ElementType{21, "uint4", DType::kU8, 4},
    ElementType{22, "int4", DType::kI8, 4},
    ElementType{23, "float4e2m1", DType::kF16, 4, {1, 1, kNone}},
    ElementType{24, "float8e8m0", DType::kF32, 8, {0, 127, kAllOnesIsNan, false}},
    ElementType{25, "uint2", DType::kU8, 2},
    ElementType{26, "int2", DType::kI8, 2},
};

double decode_minifloat(const Minifloat& format, int width, unsigned bits) {
  const unsigned all_ones = (1U << (format.is_signed ? width - 1 : width)) - 1;
  const unsigned magnitude = bits & all_ones;
  const double sign = magnitude == bits ? 1 : -1;
  const auto exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const double fraction = std::ldexp(magnitude, -format.mantissa_bits) - exponent;
  if (format.specials == kAllOnesIsNan && magnitude == all_ones) return NAN;
  if (format.specials == kMinusZeroIsNan && bits == all_ones + 1) return NAN;
  if (format.specials == kIeee && (magnitude | ((1U << format.mantissa_bits) - 1)) == all_ones)
    return fraction == 0 ? sign * INFINITY : NAN;
  if (exponent == 0 && format.mantissa_bits > 0) return sign * std::ldexp(fraction, 1 - format.bias);
  return sign * std::ldexp(1 + fraction, exponent - format.bias);
}

Val round_to_minifloat(Val x, const ElementType& type, bool saturate) {
  const Minifloat& format = type.minifloat;
  if (!format.is_signed) fail_unsupported("converting to {} is not supported", type.name);
  if (type.name == "float8e4m3fn" && saturate) return castiron::saturate(cast(x, DType::kF32), DType::kF8);
  constexpr double kExponentMask = 0x7f800000;
  const double most = finite_range(type).second;
  const Val bounded = clamp(cast(x, DType::kF32), -2 * most, 2 * most);
  const Val power = bitcast(bitcast(bounded, DType::kI32) & kExponentMask, DType::kF32);
  const Val spacing = maximum(power, std::ldexp(1, 1 - format.bias)) * std::ldexp(1, -format.mantissa_bits);
  const Val rounded = map(Fn::kRound, bounded / spacing) * spacing;
  if (format.specials == kNone) return select(map(Fn::kIsNan, rounded), 0, clamp(rounded, -most, most));
  if (saturate) return clamp(rounded, -most, most);
  const Val overflow = rounded * (format.specials == kIeee ? INFINITY : NAN);
  return select(less(most, map(Fn::kAbs, rounded)), overflow, rounded);
}

}  // namespace

const ElementType& element_type(int64_t code) {
  const auto* found = std::ranges::find(kTypes, code, &ElementType::code);
  if (found != kTypes.end()) return *found;
  if (code == 8) fail_unsupported("string tensors are not supported; cut them off with --input or --output");
  if (code == 14 || code == 15) fail_unsupported("complex tensors are not supported");
  fail_unsupported("the element type {} is unknown", code);
}

const ElementType& element_type(DType dtype) {
  return *std::ranges::find(kTypes, dtype, &ElementType::dtype);
}

double decode_narrow(const ElementType& type, unsigned bits) {
  if (is_float(type.dtype)) return decode_minifloat(type.minifloat, type.narrow_bits, bits);
  const bool negative = !is_unsigned(type.dtype) && bits >> (type.narrow_bits - 1) != 0;
  return bits - (negative ? std::ldexp(1, type.narrow_bits) : 0);
}

std::pair<double, double> finite_range(const ElementType& type) {
  if (type.narrow_bits == 0)
    return {to_doubles(lowest_value(type.dtype))[0], to_doubles(highest_value(type.dtype))[0]};
  std::pair<double, double> range;
  for (unsigned bits = 0; bits < 1U << type.narrow_bits; ++bits) {
    const double value = decode_narrow(type, bits);
    if (std::isfinite(value)) range = {std::min(range.first, value), std::max(range.second, value)};
  }
  return range;
}

Val cast_to(Val x, const ElementType& type, bool saturate) {
  if (type.narrow_bits == 0) return cast(x, type.dtype);
  if (is_float(type.dtype)) return cast(round_to_minifloat(x, type, saturate), type.dtype);
  const auto [least, most] = finite_range(type);
  return cast(((cast(x, DType::kI32) - least) & (most - least)) + least, type.dtype);
}

}  // namespace castiron::onnx
