#include "base/scalar.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/tensor_ops.h"

namespace castiron {
namespace {

template <class T>
T apply_float(Fn fn, T a, T b) {
  constexpr T kHalf = 0.5;
  switch (fn) {
    case Fn::kExp: return std::exp(a);
    case Fn::kExpm1: return std::expm1(a);
    case Fn::kLog: return std::log(a);
    case Fn::kLog1p: return std::log1p(a);
    case Fn::kSqrt: return std::sqrt(a);
    case Fn::kRsqrt: return 1 / std::sqrt(a);
    case Fn::kSin: return std::sin(a);
    case Fn::kCos: return std::cos(a);
    case Fn::kTan: return std::tan(a);
    case Fn::kAsin: return std::asin(a);
    case Fn::kAcos: return std::acos(a);
    case Fn::kAtan: return std::atan(a);
    case Fn::kSinh: return std::sinh(a);
    case Fn::kCosh: return std::cosh(a);
    case Fn::kTanh: return std::tanh(a);
    case Fn::kAsinh: return std::asinh(a);
    case Fn::kAcosh: return std::acosh(a);
    case Fn::kAtanh: return std::atanh(a);
    case Fn::kErf: return std::erf(a);
    case Fn::kSigmoid: return 1 / (1 + std::exp(-a));
    case Fn::kGelu: return kHalf * a * (1 + std::erf(a / std::numbers::sqrt2_v<T>));
    case Fn::kGeluTanh:
      return kHalf * a *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<T>) * (a + T(0.044715) * a * a * a)));
    case Fn::kFloor: return std::floor(a);
    case Fn::kCeil: return std::ceil(a);
    case Fn::kRound: return std::nearbyint(a);
    case Fn::kNeg: return -a;
    case Fn::kAbs: return std::abs(a);
    case Fn::kSign: return a == 0 || std::isnan(a) ? a : std::copysign(T(1), a);
    case Fn::kAdd: return a + b;
    case Fn::kSub: return a - b;
    case Fn::kMul: return a * b;
    case Fn::kDiv: return a / b;
    case Fn::kRem: return std::fmod(a, b);
    case Fn::kPow: return std::pow(a, b);
    case Fn::kAtan2: return std::atan2(a, b);
    case Fn::kMin: return a < b || std::isnan(a) ? a : b;
    case Fn::kMax: return a > b || std::isnan(a) ? a : b;
    default: fail_internal("not a function of floats");
  }
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? integer_power<T>(base, exponent & 1) : 0;
  }
  uint64_t result = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return static_cast<T>(result);
}

template <class T>
T apply_integer(Fn fn, T a, T b) {
  using Bits = std::make_unsigned_t<T>;
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const bool negative = std::is_signed_v<T> && x >> (8 * sizeof(T) - 1) != 0;
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  const bool shifts_out = y >= 8 * sizeof(T);
  switch (fn) {
    case Fn::kNeg: return static_cast<T>(0 - x);
    case Fn::kAbs: return static_cast<T>(negative ? 0 - x : x);
    case Fn::kSign: return negative ? static_cast<T>(-1) : static_cast<T>(a != 0);
    case Fn::kAdd: return static_cast<T>(x + y);
    case Fn::kSub: return static_cast<T>(x - y);
    case Fn::kMul: return static_cast<T>(x * y);
    case Fn::kDiv: return b == 0 || by_minus_one ? static_cast<T>(x * y) : a / b;
    case Fn::kRem: return b == 0 || by_minus_one ? 0 : a % b;
    case Fn::kPow: return integer_power(a, b);
    case Fn::kMin: return std::min(a, b);
    case Fn::kMax: return std::max(a, b);
    case Fn::kNot: return static_cast<T>(~x);
    case Fn::kAnd: return static_cast<T>(x & y);
    case Fn::kOr: return static_cast<T>(x | y);
    case Fn::kXor: return static_cast<T>(x ^ y);
    case Fn::kShiftLeft: return shifts_out ? 0 : static_cast<T>(x << y);
    case Fn::kShiftRight: return shifts_out ? 0 - static_cast<T>(negative) : a >> y;
    default: fail_internal("not a function of integers");
  }
}

bool apply_bool(Fn fn, bool a, bool b) {
  switch (fn) {
    case Fn::kNot: return !a;
    case Fn::kMin:
    case Fn::kAnd: return a && b;
    case Fn::kMax:
    case Fn::kOr: return a || b;
    case Fn::kXor: return a != b;
    default: fail_internal("not a function of bools");
  }
}

template <class T>
bool compare(Fn fn, T a, T b) {
  if (fn == Fn::kIsNan) return std::isnan(static_cast<double>(a));
  if (fn == Fn::kEqual) return a == b;
  return fn == Fn::kLess ? a < b : a <= b;
}

}  // namespace

std::string_view name_of(Fn fn) {
  static constexpr std::array<std::string_view, kFnCount> kNames = {
      "exp",        "expm1",   "log",      "log1p",   "sqrt", "rsqrt",      "sin",         "cos",
      "tan",        "asin",    "acos",     "atan",    "sinh", "cosh",       "tanh",        "asinh",
      "acosh",      "atanh",   "erf",      "sigmoid", "gelu", "gelu_tanh",  "floor",       "ceil",
      "round",      "is_nan",  "neg",      "abs",     "sign", "add",        "sub",         "mul",
      "div",        "rem",     "pow",      "atan2",   "min",  "max",        "equal",       "less",
      "less_equal", "not",     "and",      "or",      "xor",  "shift_left", "shift_right", "select",
      "cast",       "bitcast", "saturate", "narrow"};
  return kNames.at(static_cast<size_t>(fn));
}

Tensor identity_of(Fn fn, DType dtype) {
  if (fn == Fn::kMax) return lowest_value(dtype);
  if (fn == Fn::kMin) return highest_value(dtype);
  return scalar_tensor(fn == Fn::kMul ? 1 : 0, dtype);
}

void apply_elements(Fn fn, DType dtype, const void* a, const void* b, void* result, int64_t count) {
  visit_register_type(dtype, [&]<class T>(T) {
    const T* x = static_cast<const T*>(a);
    const T* y = arity(fn) == 2 ? static_cast<const T*>(b) : x;
    if (gives_bool(fn)) {
      for (int64_t i = 0; i < count; ++i) static_cast<bool*>(result)[i] = compare(fn, x[i], y[i]);
      return;
    }
    T* z = static_cast<T*>(result);
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<T, bool>) {
        z[i] = apply_bool(fn, x[i], y[i]);
      } else if constexpr (std::is_integral_v<T>) {
        z[i] = apply_integer(fn, x[i], y[i]);
      } else {
        z[i] = apply_float(fn, x[i], y[i]);
      }
    }
  });
}

}  // namespace castiron
