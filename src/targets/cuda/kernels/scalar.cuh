// The scalar functions of base/scalar.h, by the same names, on register types.
#pragma once

#include "common.cuh"
#include "overflow.cuh"

template <class T>
constexpr bool kFloat = kSame<T, f32> || kSame<T, f64>;

#define FROM_LIBRARY(name, single, wide)            \
  DEVICE f32 fn_##name(f32 x) { return single(x); } \
  DEVICE f64 fn_##name(f64 x) { return wide(x); }
FROM_LIBRARY(exp, expf, exp)
FROM_LIBRARY(expm1, expm1f, expm1)
FROM_LIBRARY(log, logf, log)
FROM_LIBRARY(log1p, log1pf, log1p)
FROM_LIBRARY(sqrt, sqrtf, sqrt)
FROM_LIBRARY(rsqrt, rsqrtf, rsqrt)
FROM_LIBRARY(sin, sinf, sin)
FROM_LIBRARY(cos, cosf, cos)
FROM_LIBRARY(tan, tanf, tan)
FROM_LIBRARY(asin, asinf, asin)
FROM_LIBRARY(acos, acosf, acos)
FROM_LIBRARY(atan, atanf, atan)
FROM_LIBRARY(sinh, sinhf, sinh)
FROM_LIBRARY(cosh, coshf, cosh)
FROM_LIBRARY(tanh, tanhf, tanh)
FROM_LIBRARY(asinh, asinhf, asinh)
FROM_LIBRARY(acosh, acoshf, acosh)
FROM_LIBRARY(atanh, atanhf, atanh)
FROM_LIBRARY(erf, erff, erf)
FROM_LIBRARY(floor, floorf, floor)
FROM_LIBRARY(ceil, ceilf, ceil)
FROM_LIBRARY(round, rintf, rint)
FROM_LIBRARY(abs, fabsf, fabs)
#undef FROM_LIBRARY

#define ON_ANY(result, name, ...) \
  template <class T>              \
  DEVICE result fn_##name(__VA_ARGS__)

ON_ANY(T, sigmoid, T x) { return 1 / (1 + fn_exp(-x)); }
ON_ANY(T, gelu, T x) { return T(0.5) * x * (1 + fn_erf(x * T(0.7071067811865476))); }
ON_ANY(T, gelu_tanh, T x) {
  return T(0.5) * x * (1 + fn_tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x)));
}
ON_ANY(bool, is_nan, T x) { return x != x; }

// For kernels that round their result to 16 bits. Their errors are far below that rounding.
DEVICE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1 + fast_exp2(-kLog2E * x)); }
// x * sigmoid(2 * u), with one use of the special function unit. On an H200 these activations stay
// within 2e-5 of a correctly rounded float16 result.
DEVICE f32 times_sigmoid(f32 x, f32 u) {
  if constexpr (kHasTuringPtx) {
    f32 tanh;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(u));
    return fmaf(0.5F * x, tanh, 0.5F * x);
  } else {
    return x * fast_sigmoid(2 * u);
  }
}
DEVICE f32 fast_silu(f32 x) { return times_sigmoid(x, 0.5F * x); }
DEVICE f32 fast_gelu_tanh(f32 x) { return times_sigmoid(x, x * fmaf(x * x, 0.035677408F, 0.79788456F)); }
// The logit of the normal distribution function is nearly an odd polynomial; this fit is within 1.2e-5 of
// GELU.
DEVICE f32 fast_gelu(f32 x) {
  const f32 square = fminf(x * x, 36);
  return times_sigmoid(x, x * fmaf(fmaf(fmaf(-8.6074868e-06F, square, -0.00025510274F), square, 0.036730829F),
                                   square, 0.7976901F));
}

// Integer arithmetic wraps, so it is done unsigned.
template <class T>
DEVICE auto ring(T x) {
  if constexpr (kSame<T, i32>) {
    return u32(x);
  } else if constexpr (kSame<T, i64>) {
    return u64(x);
  } else {
    return x;
  }
}

ON_ANY(T, neg, T x) { return -ring(x); }
ON_ANY(T, abs, T x) { return x > 0 ? x : fn_neg(x); }
ON_ANY(T, sign, T x) { return x > 0 ? T(1) : x == 0 || x != x ? x : T(-1); }
ON_ANY(T, add, T a, T b) { return ring(a) + ring(b); }
ON_ANY(T, sub, T a, T b) { return ring(a) - ring(b); }
ON_ANY(T, mul, T a, T b) { return ring(a) * ring(b); }

// Never fused with an addition, for results that are then rounded to integers or compared.
DEVICE f32 exact_mul(f32 a, f32 b) { return __fmul_rn(a, b); }
DEVICE f64 exact_mul(f64 a, f64 b) { return __dmul_rn(a, b); }

ON_ANY(T, div, T a, T b) {
  if constexpr (kFloat<T>) return a / b;
  return b == 0 || (!kSame<T, u64> && b == T(-1)) ? fn_mul(a, b) : a / b;
}

DEVICE f32 fn_rem(f32 a, f32 b) { return fmodf(a, b); }
DEVICE f64 fn_rem(f64 a, f64 b) { return fmod(a, b); }
ON_ANY(T, rem, T a, T b) { return b == 0 || (!kSame<T, u64> && b == T(-1)) ? 0 : a % b; }

DEVICE f32 fn_pow(f32 a, f32 b) { return powf(a, b); }
DEVICE f64 fn_pow(f64 a, f64 b) { return pow(a, b); }
ON_ANY(T, pow, T base, T exponent) {
  if (!(exponent > 0) && exponent != 0) return base == 1 || base == T(-1) ? (exponent & 1 ? base : 1) : 0;
  T result = 1;
  for (; exponent > 0; exponent >>= 1, base = fn_mul(base, base))
    result = exponent & 1 ? fn_mul(result, base) : result;
  return result;
}

DEVICE f32 fn_atan2(f32 a, f32 b) { return atan2f(a, b); }
DEVICE f64 fn_atan2(f64 a, f64 b) { return atan2(a, b); }

#if __CUDA_ARCH__ >= 800
DEVICE f32 fn_min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 fn_max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
DEVICE f32 fn_min(f32 a, f32 b) { return a != a || b != b ? a + b : fminf(a, b); }
DEVICE f32 fn_max(f32 a, f32 b) { return a != a || b != b ? a + b : fmaxf(a, b); }
#endif
ON_ANY(T, min, T a, T b) { return a < b || a != a ? a : b; }
ON_ANY(T, max, T a, T b) { return a > b || a != a ? a : b; }

ON_ANY(bool, equal, T a, T b) { return a == b; }
ON_ANY(bool, less, T a, T b) { return a < b; }
ON_ANY(bool, less_equal, T a, T b) { return a <= b; }

DEVICE bool fn_not(bool x) { return !x; }
ON_ANY(T, not, T x) { return ~x; }
ON_ANY(T, and, T a, T b) { return a & b; }
ON_ANY(T, or, T a, T b) { return a | b; }
ON_ANY(T, xor, T a, T b) { return a ^ b; }
ON_ANY(T, shift_left, T a, T b) { return ring(b) >= 8 * sizeof(T) ? 0 : ring(a) << b; }
ON_ANY(T, shift_right, T a, T b) { return ring(b) >= 8 * sizeof(T) ? (a > 0 || a == 0 ? 0 : T(-1)) : a >> b; }
ON_ANY(T, select, bool condition, T a, T b) { return condition ? a : b; }
#undef ON_ANY

template <class To, class From>
DEVICE auto fn_cast(From x) {
  if constexpr (kSame<To, bool>) {
    return x != 0;
  } else if constexpr (kNarrowFloat<To> || kSame<To, f8>) {
    return float(To(float(x)));
  } else if constexpr (kFloat<From> && !kFloat<To>) {
    // The hardware saturates, but gives the lowest integer for some NaNs.
    return widen(To(x != x ? 0 : decltype(widen(To()))(x)));
  } else {
    return widen(To(x));
  }
}

template <class To, class From, class R>
DEVICE auto fn_bitcast(R x) {
  const From stored = From(x);
  To result;
  memcpy(&result, &stored, sizeof(result));
  return widen(result);
}

template <class To>
DEVICE auto fn_saturate(f32 x) {
  if constexpr (kByte<To>) {
    return lesser(greater(__float2int_rn(x), kSame<To, i8> ? -128 : 0), kSame<To, i8> ? 127 : 255);
  } else {
    return fn_cast<To>(x);
  }
}
