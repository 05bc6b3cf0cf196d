// The PTX of sm_80 and later: asynchronous copies and warp-wide products of 16-bit floats.
#pragma once

#include "common.cuh"

/// Copies 16 bytes to shared memory, or zeros if `from` is null. `any` is some valid global address.
DEVICE void copy_async(void* to, const void* from, const void* any) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(from != nullptr ? from : any), "r"(from != nullptr ? 16 : 0)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Fills eight elements of shared memory from `source(0)` to `source(7)`, which may be null for zero. If
/// kAligned, those are all null or are 16 aligned bytes.
template <bool kAligned, class T, class Source>
DEVICE void fill_eight(T* to, const void* any, Source source) {
  if constexpr (kAligned) {
    copy_async(to, source(0), any);
  } else {
    Pack<u16, 8> values;
    UNROLL for (int i = 0; i < 8; ++i) {
      const T* from = source(i);
      values.items[i] = from != nullptr ? from->bits : u16(0);
    }
    *reinterpret_cast<Pack<u16, 8>*>(to) = values;
  }
}

/// Four 8x8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool kTransposed>
DEVICE void load_matrices(u32 (&r)[4], const void* row) {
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

/// The left operand: 16 rows by 16 of depth at `corner`, in rows kPitch elements apart.
template <int kPitch, class T>
DEVICE void load_left(u32 (&r)[4], const T* corner) {
  const int lane = threadIdx.x % 32;
  load_matrices<false>(r, corner + lane % 16 * kPitch + lane / 16 * 8);
}

/// Two right operands: 16 columns by 16 of depth. Memory rows run along the depth, or along the columns.
template <int kPitch, bool kAlongDepth, class T>
DEVICE void load_right(u32 (&r)[4], const T* corner) {
  const int lane = threadIdx.x % 32;
  if constexpr (kAlongDepth) {
    load_matrices<false>(r, corner + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * 8);
  } else {
    load_matrices<true>(r, corner + lane % 16 * kPitch + lane / 16 * 8);
  }
}

/// d[0..3] += a (16x16) times b (16x8).
template <class T>
DEVICE void multiply_add(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(types)                                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>) {
    MMA("f16.f16");
  } else {
    MMA("bf16.bf16");
  }
#undef MMA
}
