// The PTX of tensor cores that one warp drives: ldmatrix and mma.sync, from sm_75 on. A chunk is 16 bytes,
// which is what one row of an ldmatrix tile holds. Addresses of type u32 are in shared memory.
#pragma once

#include "common.cuh"

// Two layouts of a matrix in shared memory, in both of which the eight rows of an ldmatrix fall in different
// banks. at() takes a lane's own row, and chunk 0 or 1, apart from those of the fragment's corner, which are
// multiples of 8 and of 2. So the compiler computes a lane's part once, and the rest is constants.

/// Rows lie kPitch bytes apart, which is an odd number of chunks.
template <int kPitch>
struct PaddedMatrix {
  u32 start;

  DEVICE u32 at(u32 lane_row, u32 lane_chunk, int row = 0, int chunk = 0) const {
    return start + lane_row * kPitch + lane_chunk * 16 + (row * kPitch + chunk * 16);
  }
};

/// The swizzle of TMA: a chunk's index is XORed with that of its 128 bytes among eight rows. A matrix that is
/// wider than kRowBytes lies in slabs of kRows rows. `start` is a multiple of eight rows.
template <int kRowBytes, int kRows = 0>
struct SwizzledMatrix {
  static constexpr int kChunks = kRowBytes / 16;

  u32 start;

  DEVICE u32 at(u32 lane_row, u32 lane_chunk, int row = 0, int chunk = 0) const {
    const u32 own = start + lane_row * kRowBytes + (lane_chunk ^ swizzle(lane_row)) * 16;
    return (own ^ (chunk % kChunks ^ swizzle(row)) * 16) + (row + chunk / kChunks * kRows) * kRowBytes;
  }
  static DEVICE constexpr u32 swizzle(u32 row) { return row % 8 * kRowBytes / 128; }
};

/// Four 8x8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool kTransposed>
DEVICE void ldmatrix(u32 (&r)[4], u32 row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  }
}

/// mma.sync's A fragment: 16 rows by two chunks of K.
template <class Matrix>
DEVICE void load_fragment_a(u32 (&r)[4], Matrix matrix, int row, int chunk) {
  const u32 lane = threadIdx.x % 32;
  ldmatrix<false>(r, matrix.at(lane % 16, lane / 16, row, chunk));
}

/// Two of mma.sync's B fragments, 16 columns by two chunks of K, from a matrix that has a row for each
/// column.
template <class Matrix>
DEVICE void load_fragment_b(u32 (&r)[4], Matrix matrix, int column, int chunk) {
  const u32 lane = threadIdx.x % 32;
  ldmatrix<false>(r, matrix.at(lane / 16 * 8 + lane % 8, lane / 8 % 2, column, chunk));
}

/// The same from a matrix that has a row for each element of K. ldmatrix can transpose only 16-bit elements,
/// so TF32 takes plain loads.
template <class T, class Matrix>
DEVICE void load_fragment_b_transposed(u32 (&r)[4], Matrix matrix, int k, int column) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kSame<T, f32>) {
    UNROLL for (int i = 0; i < 4; ++i) r[i] =
        *from_shared<u32>(matrix.at(lane % 4, 0, k + i % 2 * 4, column / 4 + i / 2 * 2) + lane / 4 * 4);
  } else {
    ldmatrix<true>(r, matrix.at(lane % 16, lane / 16, k, column / 8));
  }
}

/// The same for bytes: 32 rows by a chunk of columns. The first fragment has the even columns, and the second
/// the odd. Of each 16 rows, lane l of a quad has 2l, 2l + 1, 2l + 8 and 2l + 9, as it has of an MMA's
/// columns.
template <class Matrix>
DEVICE void load_bytes_transposed(u32 (&r)[4], Matrix matrix, int k, int chunk) {
  u32 pairs[4];
  ldmatrix<true>(pairs, matrix.at(threadIdx.x % 32, 0, k, chunk));
  UNROLL for (int i = 0; i < 4; ++i) r[i] =
      __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i < 2 ? 0x6420 : 0x7531);
}

/// One m16n8 MMA over two chunks of K: d[0..3] += A B. In INT8, B is signed. Turing, whose MMAs are smaller,
/// has only FP16 and INT8.
template <class T, class Accumulator>
DEVICE void mma_sync(Accumulator* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(kind, sum)                                                                                 \
  asm("mma.sync.aligned.m16n8" kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define TURING_INT8_MMA(type)                                                                            \
  UNROLL for (int i = 0; i < 4; ++i) asm("mma.sync.aligned.m8n8k16.row.col.s32." type                    \
                                         ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(d[i % 2 * 2]), \
                                         "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
  if constexpr (!kHasAmperePtx && kSame<T, f16>) {
    UNROLL for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
          "%3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
          : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i == 0 ? b0 : b1));
    }
  } else if constexpr (!kHasAmperePtx && kSame<T, u8>) {
    TURING_INT8_MMA("u8");
  } else if constexpr (!kHasAmperePtx && kSame<T, i8>) {
    TURING_INT8_MMA("s8");
  } else if constexpr (kSame<T, f16>) {
    MMA("k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, bf16>) {
    MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<T, f32>) {
    MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kSame<T, f8>) {
    MMA("k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (kSame<T, u8>) {
    MMA("k32.row.col.s32.u8.s8.s32", "+r");
  } else {
    MMA("k32.row.col.s32.s8.s8.s32", "+r");
  }
#undef TURING_INT8_MMA
#undef MMA
}
