// Finds the finite values that become infinite in FP16; see fusion/overflow.h.
#pragma once

#include "common.cuh"

/// The largest magnitude of all that it has seen, once rounded to FP16. It takes the pairs that are stored
/// anyway, and on sm_90 one instruction for two of them.
struct LargestHalf {
  u32 pair = 0;

  template <int V>
  DEVICE void see(const f32 (&values)[V]) {
    UNROLL for (int i = 0; i < V; i += 2) {
      const u32 word = f16::pack(values[i], values[(i + 1) % V]);
      if constexpr (kHasAmperePtx) {
        asm("{.reg .b32 a; abs.f16x2 a, %1; max.f16x2 %0, %0, a;}" : "+r"(pair) : "r"(word));
      } else {
        pair = __vmaxu2(pair, word & 0x7fff7fff);
      }
    }
  }
  DEVICE bool is_finite() const { return ((pair + 0x04000400) & 0x80008000) == 0; }
};

DEVICE bool overflows_half(f32 x) { return fabsf(x) >= 65520 && isfinite(x); }

/// Writes `code` to `slot` if a value overflows.
template <int V>
DEVICE void check_overflow(const f32 (&values)[V], int* slot, int code) {
  if constexpr (V > 2) {
    LargestHalf largest;
    largest.see(values);
    if (__builtin_expect(largest.is_finite(), true)) return;
  }
  bool overflows = false;
  UNROLL for (const f32 value : values) overflows |= overflows_half(value);
  if (overflows) *slot = code;
}

template <class T, int V, int kPerWord>
DEVICE bool all_finite(const Pack<T, V, kPerWord>& pack) {
  bool is_finite = true;
  UNROLL for (int lane = 0; lane < V; ++lane) is_finite &= isfinite(f32(pack[lane]));
  return is_finite;
}
