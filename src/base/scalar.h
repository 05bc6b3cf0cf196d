// The scalar functions of Map nodes and loop programs, and their exact meaning.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace castiron {

/// CPU plans store these numbers: append only.
enum class Fn : uint8_t {
  // One float.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSqrt,
  kRsqrt,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kGelu,
  kGeluTanh,
  kFloor,
  kCeil,
  kRound,  ///< Halves go to the even neighbour.
  kIsNan,  ///< Gives a bool.
  // One number.
  kNeg,
  kAbs,
  kSign,
  // Two numbers of one type. Integers wrap, and their division truncates and gives 0 for a zero divisor.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kRem,  ///< Has the sign of the dividend.
  kPow,
  kAtan2,  ///< Floats only.
  // Two values of one type. A NaN wins in kMin and kMax, and compares false.
  kMin,
  kMax,
  kEqual,
  kLess,
  kLessEqual,
  // Logical on bools, bitwise on integers. Shifting by the width or more shifts everything out.
  kNot,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kSelect,   ///< (bool, if true, if false)
  kCast,     ///< See convert().
  kBitcast,  ///< Between two types of one width.
  /// From float32 to the nearest int8, uint8 or float8. Halves go to the even neighbour, and NaN to any
  /// integer.
  kSaturate,
  /// A kCast between floats or between integers, which fails the run if a value is beyond the result's range.
  /// Only graphs have it.
  kNarrow,
};

constexpr int kFnCount = static_cast<int>(Fn::kNarrow) + 1;

/// The snake_case name, such as "less_equal".
std::string_view name_of(Fn fn);

constexpr int arity(Fn fn) {
  if (fn == Fn::kSelect) return 3;
  return fn >= Fn::kAdd && fn <= Fn::kShiftRight && fn != Fn::kNot ? 2 : 1;
}

constexpr bool gives_bool(Fn fn) { return fn == Fn::kIsNan || (fn >= Fn::kEqual && fn <= Fn::kLessEqual); }

/// Whether `fn` is defined on operands of `dtype` (for kSelect, on its two choices).
constexpr bool accepts(Fn fn, DType dtype) {
  if (fn <= Fn::kIsNan || fn == Fn::kAtan2) return is_float(dtype);
  if (fn == Fn::kSaturate) return dtype == DType::kF32;
  if (fn <= Fn::kPow) return dtype != DType::kBool;
  if (fn >= Fn::kNot && fn <= Fn::kXor) return !is_float(dtype);
  if (fn == Fn::kShiftLeft || fn == Fn::kShiftRight) return is_integer(dtype);
  return true;
}

/// The value that leaves a reduction by kAdd, kMul, kMin or kMax unchanged, as a rank-0 tensor.
Tensor identity_of(Fn fn, DType dtype);

/// Applies any `fn` up to kShiftRight to `count` operands of the register type `dtype`. `b` is ignored by
/// functions of one operand. `result` holds bools if gives_bool(fn), and may be one of the operands
/// otherwise.
void apply_elements(Fn fn, DType dtype, const void* a, const void* b, void* result, int64_t count);

}  // namespace castiron
