// The PTX of sm_80 and later: cp.async, ldmatrix and mma.sync. A chunk is 16 bytes, which is what one thread
// copies with cp.async, and what one row of an ldmatrix tile holds.
#pragma once

#include "common.cuh"

/// Copies 16 bytes to shared memory. With a source size of 0, cp.async reads nothing and writes zeros.
template <class T>
DEVICE void cp_async(void* to, Guarded<T> from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from.address),
               "r"(from.exists ? 16 : 0)
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

template <class T>
constexpr int kChunk = 16 / sizeof(T);

/// Fills a chunk of shared memory with the Guarded elements `source(0)`, `source(1)`, ... If kAligned, either
/// none of them exists or they are an aligned chunk, and cp.async copies them. Otherwise plain loads do.
template <bool kAligned, class T, class Source>
DEVICE void load_chunk(T* to, Source source) {
  if constexpr (kAligned) {
    cp_async(to, source(0));
  } else {
    Pack<T, kChunk<T>, 1> values;
    UNROLL for (int i = 0; i < kChunk<T>; ++i) values.items[i] = T(source(i).load());
    *reinterpret_cast<Pack<T, kChunk<T>, 1>*>(to) = values;
  }
}

/// Four 8x8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool kTransposed>
DEVICE void ldmatrix(u32 (&r)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// mma.sync's A fragment: 16 rows by two chunks of K at `corner`, in rows that lie kPitch elements apart.
template <int kPitch, class T>
DEVICE void load_fragment_a(u32 (&r)[4], const T* corner) {
  const int lane = threadIdx.x % 32;
  ldmatrix<false>(r, corner + lane % 16 * kPitch + lane / 16 * kChunk<T>);
}

/// Two of mma.sync's B fragments: 16 columns by two chunks of K. Shared memory is K-major or N-major.
/// ldmatrix can transpose only 16-bit elements, so N-major TF32 takes plain loads.
template <int kPitch, bool kKMajor, class T>
DEVICE void load_fragment_b(u32 (&r)[4], const T* corner) {
  const int lane = threadIdx.x % 32;
  if constexpr (kKMajor) {
    ldmatrix<false>(r, corner + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * kChunk<T>);
  } else if constexpr (kSame<T, f32>) {
    UNROLL for (int i = 0; i < 4; ++i) r[i] =
        __float_as_uint(corner[(i % 2 * 4 + lane % 4) * kPitch + i / 2 * 8 + lane / 4]);
  } else {
    ldmatrix<true>(r, corner + lane % 16 * kPitch + lane / 16 * 8);
  }
}

/// One m16n8 MMA over two chunks of K: d[0..3] += A B. In INT8, B is signed.
template <class T, class Accumulator>
DEVICE void mma_sync(Accumulator* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(kind, sum)                                                                                 \
  asm("mma.sync.aligned.m16n8" kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>) {
    MMA("k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, bf16>) {
    MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<T, f32>) {
    MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kSame<T, u8>) {
    MMA("k32.row.col.s32.u8.s8.s32", "+r");
  } else {
    MMA("k32.row.col.s32.s8.s8.s32", "+r");
  }
#undef MMA
}
