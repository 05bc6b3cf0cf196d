// The operands of an MMA in registers, and how tensor cores reach FP32's accuracy (3xTF32).
//
// A tensor core reads the upper 19 bits of a float32. With x = high + low, where `high` is those bits,
//
//   a b  ~  high(a) high(b)  +  low(a) high(b)  +  round(a) low(b)
//
// has a relative error of about 2^-22, with no bias. Only the first product may meet an infinity or a NaN, as
// a low part is often 0. A low part has its number's sign, so the other two never overflow against the first.
//
// Tensor cores also truncate as they accumulate, so short partial sums are added up outside them.
#pragma once

#include "mma_sync.cuh"

DEVICE float finite_part(u32 bits) {
  constexpr float kLargest = 3.402823466e38F;
  return fminf(fmaxf(__uint_as_float(bits), -kLargest), kLargest);
}

DEVICE float low_part(float x) { return x - __uint_as_float(__float_as_uint(x) & 0xffffe000U); }

/// Bits that a tensor core truncates to the nearest TF32.
DEVICE u32 rounding_bits(float low) { return __float_as_uint(low) + 0x1000; }

DEVICE u32 to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Made from the registers of load_fragment_a(). kSplit asks for 3xTF32, or in FP8 only for the short sums.
template <class T, bool kSplit>
struct FragmentA {
  u32 whole[4];
  u32 low[4], rounded[4];

  DEVICE void set(const u32 (&bits)[4]) {
    UNROLL for (int i = 0; i < 4; ++i) {
      whole[i] = bits[i];
      if constexpr (kSplit && kSame<T, f32>) {
        const float finite = finite_part(bits[i]);
        low[i] = rounding_bits(low_part(finite));
        // Doubling the low part carries into the high one if it is over half. This addition cannot overflow.
        rounded[i] = __float_as_uint(__fadd_rz(finite, low_part(finite)));
      } else if constexpr (kSame<T, f32>) {
        whole[i] = to_tf32(bits[i]);
      }
    }
  }
};

/// Eight columns of B.
template <class T, bool kSplit>
struct FragmentB {
  u32 whole[2];
  u32 low[2], finite[2];

  DEVICE FragmentB(u32 first, u32 second) : whole{first, second} {
    UNROLL for (int i = 0; i < 2; ++i) {
      if constexpr (kSplit && kSame<T, f32>) {
        finite[i] = __float_as_uint(finite_part(whole[i]));
        low[i] = rounding_bits(low_part(finite_part(whole[i])));
      } else if constexpr (kSame<T, f32>) {
        whole[i] = to_tf32(whole[i]);
      }
    }
  }
};

/// d[0..3] += A B
template <class T, bool kSplit, class Accumulator>
DEVICE void multiply_add(Accumulator* d, const FragmentA<T, kSplit>& a, const FragmentB<T, kSplit>& b) {
  if constexpr (kSplit) {
    float partial[4] = {};
    if constexpr (kSame<T, f32>) {
      mma_sync<T>(partial, a.low, b.finite[0], b.finite[1]);
      mma_sync<T>(partial, a.rounded, b.low[0], b.low[1]);
    }
    mma_sync<T>(partial, a.whole, b.whole[0], b.whole[1]);
    UNROLL for (int i = 0; i < 4; ++i) d[i] += partial[i];
  } else {
    mma_sync<T>(d, a.whole, b.whole[0], b.whole[1]);
  }
}
