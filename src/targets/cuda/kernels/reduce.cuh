// Reductions across the threads of a block, in a fixed order. Every thread of the block calls them, and gets
// the result of its group.
#pragma once

#include "common.cuh"

template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  if constexpr (kSame<T, bool>) {
    return __shfl_xor_sync(~0U, int(value), mask);
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}

/// Over groups of kGroup neighbouring threads.
template <int kGroup, int kThreads, class T, class Combine>
DEVICE T reduce_contiguous(T value, Combine combine) {
  UNROLL for (int mask = (kGroup < 32 ? kGroup : 32) / 2; mask > 0; mask /= 2) value =
      combine(value, shuffle_xor(value, mask));
  if constexpr (kGroup > 32) {
    // Each call has a lambda type, and so an array, of its own.
    __shared__ T partials[kThreads / 32];
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
    __syncthreads();
    const T* own = partials + threadIdx.x / kGroup * (kGroup / 32);
    value = own[0];
    UNROLL for (int warp = 1; warp < kGroup / 32; ++warp) value = combine(value, own[warp]);
  }
  return value;
}

/// Over groups of kGroup threads that are kThreads / kGroup apart, for each of V values.
template <int kGroup, int kThreads, int V, class T, class Combine>
DEVICE void reduce_strided(T (&values)[V], Combine combine) {
  constexpr int kStride = kThreads / kGroup;
  // Members that share a warp meet by shuffles first.
  constexpr int kSpan = kStride < 32 ? 32 : kStride;
  UNROLL for (int mask = 16; mask >= kStride; mask /= 2) {
    UNROLL for (int lane = 0; lane < V; ++lane) values[lane] =
        combine(values[lane], shuffle_xor(values[lane], mask));
  }
  if constexpr (kThreads > kSpan) {
    __shared__ T partials[kThreads / kSpan][V][kStride];
    if (threadIdx.x % kSpan < kStride) {
      UNROLL for (int lane = 0; lane < V; ++lane) partials[threadIdx.x / kSpan][lane][threadIdx.x % kSpan] =
          values[lane];
    }
    __syncthreads();
    UNROLL for (int lane = 0; lane < V; ++lane) {
      values[lane] = partials[0][lane][threadIdx.x % kStride];
      UNROLL for (int part = 1; part < kThreads / kSpan; ++part) values[lane] =
          combine(values[lane], partials[part][lane][threadIdx.x % kStride]);
    }
  }
}

/// The maxima of V lanes of bytes. It compares them two at a time, as the upper halves of 16-bit integers.
template <class T, int V>
class LargestBytes {
 public:
  DEVICE LargestBytes() {
    UNROLL for (int i = 0; i < V / 4; ++i) odd_[i] = even_[i] = kSame<T, i8> ? 0x80008000 : 0;
  }
  DEVICE void see(const Pack<T, V>& bytes) {
    UNROLL for (int i = 0; i < V / 4; ++i) {
      odd_[i] = larger(odd_[i], bytes.words[i]);
      even_[i] = larger(even_[i], bytes.words[i] << 8);
    }
  }
  DEVICE Pack<T, V> result() const {
    Pack<T, V> bytes;
    UNROLL for (int i = 0; i < V / 4; ++i) bytes.words[i] = __byte_perm(even_[i], odd_[i], 0x7351);
    return bytes;
  }

 private:
  static DEVICE u32 larger(u32 a, u32 b) { return kSame<T, i8> ? __vmaxs2(a, b) : __vmaxu2(a, b); }

  u32 odd_[V / 4], even_[V / 4];
};
