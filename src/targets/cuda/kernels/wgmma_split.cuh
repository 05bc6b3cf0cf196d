// 3xTF32 on wgmma; fragments.cuh has the arithmetic. A passes through registers, where it is split. B stays
// in shared memory, and spare warps write its low parts beside it, so the plan holds the weights only once.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"

/// The spare warps of the producer's warpgroup.
constexpr int kSplittingWarps = 3;

/// Writes the low parts of the kBytes at `tile` behind them.
template <int kBytes>
DEVICE void write_low_parts(u32 tile, int thread) {
  auto* const whole = static_cast<float4*>(__cvta_shared_to_generic(tile));
  auto* const low = reinterpret_cast<uint4*>(whole + kBytes / 16);
#pragma unroll 2
  for (int i = thread; i < kBytes / 16; i += 32 * kSplittingWarps) {
    const float4 x = whole[i];
    float values[4] = {x.x, x.y, x.z, x.w};
    u32 parts[4];
    UNROLL for (int e = 0; e < 4; ++e) parts[e] = rounding_bits(low_part(values[e]));
    // Two products read the high part, so one that is not finite becomes the low part, and leaves its sign.
    if (isnan(low_part(x.x) + low_part(x.y) + low_part(x.z) + low_part(x.w))) {
      UNROLL for (int e = 0; e < 4; ++e) {
        if (isfinite(values[e])) continue;
        parts[e] = __float_as_uint(values[e]);
        values[e] = copysignf(1, values[e]);
      }
      whole[i] = {values[0], values[1], values[2], values[3]};
    }
    low[i] = {parts[0], parts[1], parts[2], parts[3]};
  }
  fence_async_proxy();
  __syncwarp();
}

/// Adds one stage's product to `totals`. `a` has the warpgroup's 64 rows, and `b` is whole once `is_split`
/// has ended a phase of that parity.
template <class C>
DEVICE void multiply_split(float (&totals)[C::kTileN / 2], u32 a, u32 b, Barrier is_split, u32 parity) {
  constexpr int kSlices = C::kRowBytes / 32;
  const u32 row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16;
  const u32 swizzle = row * C::kRowBytes / 128 % (C::kRowBytes / 16);
  FragmentA<f32, true> fragments[kSlices];
  UNROLL for (int k = 0; k < kSlices; ++k) {
    u32 bits[4];
    const u32 chunk = (2 * k + threadIdx.x % 32 / 16) ^ swizzle;
    ldmatrix<false>(bits, a + row * C::kRowBytes + 16 * chunk);
    fragments[k].set(bits);
    fence_operands(fragments[k].whole);
    fence_operands(fragments[k].low);
    fence_operands(fragments[k].rounded);
  }
  const u64 high = smem_descriptor<C::kRowBytes>(b);
  const u64 low = smem_descriptor<C::kRowBytes>(b + C::kTileN * C::kRowBytes);
  float partial[C::kTileN / 2];
  is_split.wait(parity);
  wgmma_fence();
  // The small products go first, while the sum is too small to truncate them.
  UNROLL for (int k = 0; k < kSlices; ++k) C::mma(partial, fragments[k].low, high + 2 * k, k > 0);
  UNROLL for (int k = 0; k < kSlices; ++k) C::mma(partial, fragments[k].rounded, low + 2 * k, true);
  UNROLL for (int k = 0; k < kSlices; ++k) C::mma(partial, fragments[k].whole, high + 2 * k, true);
  wgmma_commit();
  wgmma_wait<0>();
  fence_operands(partial);
  UNROLL for (int i = 0; i < C::kTileN / 2; ++i) totals[i] += partial[i];
}
