// 2:4 sparse weights, of which at most two in each four along K are not zero. Tensor cores store only those
// two, with two bits of metadata for the place of each, and multiply them at twice the rate.
//
// Only an MMA's first operand can be sparse. So these kernels compute the transposed product: the GEMM's
// columns are the MMA's rows. gemm/sparse_weights.h describes how the weights are packed.
#pragma once

#include "epilogue.cuh"

/// One step, 128 bytes of K, of one tile of the weights, in shared memory.
template <class Element>
struct SparseTile {
  static constexpr int kColumns = 128;
  static constexpr int kRowBytes = 64;
  /// Of metadata, for each thread and each 16 of the MMA's rows.
  static constexpr int kWords = 2 / sizeof(Element);
  static constexpr int kBytes = kColumns * (kRowBytes + 8 * kWords);

  u32 start;

  static DEVICE const char* in(const void* weights, u32 column, u32 step, u32 steps) {
    return static_cast<const char*>(weights) + (u64(column / kColumns) * steps + step) * kBytes;
  }
  /// `row` is a multiple of 16.
  DEVICE u32 metadata(u32 row, u32 lane, int word) const {
    u32 bits;
    asm volatile("ld.shared.u32 %0, [%1];"
                 : "=r"(bits)
                 : "r"(start + kColumns * kRowBytes + ((word * kColumns + row) * 2 + lane) * 4)
                 : "memory");
    return bits;
  }
};

/// A thread has two neighbouring rows of every eight, and four neighbouring columns of every 32.
template <int kRows, int kColumns>
using SparseLayout = Fragment<kRows / 4, 2, 1, 8, kColumns / 8, 4, 32>;
