// The layouts of a GEMM's weights, for the kernels that address single columns of them.
//
// Both hand weights out in octets, which are eight neighbours along K of one column. A slice is 32 of K.
#pragma once

#include "common.cuh"

/// Floats whose columns run along K; see WeightLayout in gemm/weights.h. Both extents include their padding.
/// With a kRowBytes of 0, columns lie kPitch apart. Otherwise they are swizzled, in steps of that many bytes.
template <class T, int kColumnCount, int kSizeK, int kPitch, int kRowBytes, int kRun>
struct LineLayout {
  using Element = T;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kK = kSizeK;

  /// Of the chunk that starts at `k`, in the column that is stored `place`th.
  static DEVICE i64 offset(u32 place, u32 k) {
    if constexpr (kRowBytes == 0) {
      return i64(place) * kPitch + k;
    } else {
      constexpr u32 kStep = kRowBytes / sizeof(T);
      return (i64(k / kStep) * kColumns + place) * kStep +
             (k % kStep ^ place % 8 * kRowBytes / 128 * kChunk<T>);
    }
  }
  /// Where a column is stored, and back.
  static DEVICE u32 place_of(u32 column) {
    const u32 within = column % (4 * kRun);
    return column - within + within % kRun / 2 * 8 + within / kRun * 2 + within % 2;
  }
  static DEVICE u32 column_at(u32 place) {
    const u32 within = place % (4 * kRun);
    return place - within + within % 8 / 2 * kRun + within / 8 * 2 + within % 2;
  }
};

enum class BlockFormat { kInt4, kInt8, kFp8 };

/// The panels of base/block_matrix.h. kSizeK includes the padding.
template <BlockFormat kFormat, class Scale, bool kHasZeroPoints, int kPanelCount, int kSizeK, int kBlockK>
struct BlockWeights {
  static constexpr int kPanels = kPanelCount;
  static constexpr int kK = kSizeK;
  static constexpr int kBlock = kBlockK;
  static constexpr int kBlocks = (kK + kBlock - 1) / kBlock;
  static constexpr int kOctetWords = kFormat == BlockFormat::kInt4 ? 1 : 2;
  /// The codes of a panel, and the scales and zero points behind them.
  static constexpr int kCodeBytes = kK / 8 * kOctetWords * 64;
  static constexpr int kScaleBytes = kBlocks * 16 * sizeof(Scale);
  static constexpr int kTailBytes = kScaleBytes + (kHasZeroPoints ? kBlocks * 16 : 0);

  const i32* words;

  DEVICE const char* panel(u32 number) const {
    return reinterpret_cast<const char*>(words) + i64(number) * (kCodeBytes + kTailBytes);
  }

  struct Octet {
    u32 words[kOctetWords];
  };

  /// `tail` is that of the column's panel. With to_floats() and to_pairs(), FP8 comes 256 times too small.
  static DEVICE float scale(const char* tail, int block, int column) {
    return float(reinterpret_cast<const Scale*>(tail)[block * 16 + column]) *
           (kFormat == BlockFormat::kFp8 ? 256 : 1);
  }
  static DEVICE u32 zero_point(const char* tail, int block, int column) {
    constexpr u32 kUsual = kFormat == BlockFormat::kInt4 ? 8 : kFormat == BlockFormat::kInt8 ? 128 : 0;
    return kHasZeroPoints ? u8(tail[kScaleBytes + block * 16 + column]) : kUsual;
  }

  /// The steps of an octet, exactly. An integer that is put in the last bits of 2^23 needs no conversion.
  static DEVICE void to_floats(const Octet& octet, u32 zero, float (&steps)[8]) {
    constexpr u32 kTwoTo23 = 0x4b000000;
    UNROLL for (int i = 0; i < 8; ++i) {
      if constexpr (kFormat == BlockFormat::kFp8) {
        steps[i] = f16::unpack(fp8_pair(octet, i / 2), i % 2);
      } else {
        const u32 code = kFormat == BlockFormat::kInt4
                             ? octet.words[0] >> 4 * i & 15 | kTwoTo23
                             : __byte_perm(octet.words[i / 4], kTwoTo23, 0x7440 + i % 4);
        steps[i] = __uint_as_float(code) - __uint_as_float(kTwoTo23 | zero);
      }
    }
  }

  /// Whether pair i of to_pairs() holds the steps i and i + 4, rather than neighbours.
  static constexpr bool kPairsAreSpread = kFormat == BlockFormat::kInt4;

  /// The codes in 16 bits, each plus what a code of 0 gives in its place. In float16 the last bit of 1024
  /// counts 1, and so does the fifth last of 64; in bfloat16, the last of 128.
  template <class T>
  static DEVICE void to_raised_pairs(const Octet& octet, u32 (&pairs)[4]) {
    float codes[8];
    to_floats(octet, 0, codes);
    UNROLL for (int i = 0; i < 4; ++i) {
      if constexpr (kFormat == BlockFormat::kInt4) {
        const int shift = unit_shift<T>(i);
        // (word & mask) | base, in one instruction.
        asm("lop3.b32 %0, %1, %2, %3, 0xea;"
            : "=r"(pairs[i])
            : "r"(octet.words[0] >> (4 * i - shift)), "r"(0x000f000f << shift), "r"(base<T>(i)));
      } else if constexpr (kSame<T, bf16>) {
        pairs[i] = T::pack(codes[2 * i], codes[2 * i + 1]);
      } else if constexpr (kFormat == BlockFormat::kFp8) {
        pairs[i] = fp8_pair(octet, i);
      } else {
        pairs[i] = __byte_perm(octet.words[i / 2], base<T>(i), i % 2 == 0 ? 0x5150 : 0x5352);
      }
    }
  }

  /// The steps in 16 bits, exactly.
  template <class T>
  static DEVICE void to_pairs(const Octet& octet, u32 zero, u32 (&pairs)[4]) {
    if constexpr (kFormat == BlockFormat::kInt8 && kSame<T, bf16>) {
      float steps[8];
      to_floats(octet, zero, steps);
      UNROLL for (int i = 0; i < 4; ++i) pairs[i] = T::pack(steps[2 * i], steps[2 * i + 1]);
    } else {
      to_raised_pairs<T>(octet, pairs);
      UNROLL for (int i = 0; kFormat != BlockFormat::kFp8 && i < 4; ++i) pairs[i] =
          add_pairs<T>(pairs[i], (base<T>(i) | 0x80008000) + zero * (0x10001 << unit_shift<T>(i)));
    }
  }

 private:
  template <class T>
  static constexpr int unit_shift(int pair) {
    return kFormat == BlockFormat::kInt4 && kSame<T, f16> ? pair % 2 * 4 : 0;
  }
  template <class T>
  static constexpr u32 base(int pair) {
    return kSame<T, bf16> ? 0x43004300 : unit_shift<T>(pair) == 0 ? 0x64006400 : 0x54005400;
  }

  // An E4M3's bits, behind the sign, make a float16 that is 256 times smaller.
  static DEVICE u32 fp8_pair(const Octet& octet, int i) {
    const u32 high_bytes = __byte_perm(octet.words[i / 2 % kOctetWords], 0, i % 2 == 0 ? 0x1404 : 0x3424);
    return high_bytes & 0x80008000 | high_bytes >> 1 & 0x3f803f80;
  }

  template <class T>
  static DEVICE u32 add_pairs(u32 a, u32 b) {
    if constexpr (kSame<T, f16>) {
      asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(0x3f803f80));
    }
    return a;
  }
};

/// Writes blocks as floats, for the GEMMs of many rows. A thread has an octet, and a block 64 of K in 32
/// columns.
template <class Lines, class Blocks>
DEVICE void unpack_weights(const Blocks& blocks, typename Lines::Element* lines) {
  using T = typename Lines::Element;
  constexpr u32 kSteps = (Lines::kK + 63) / 64;
  const u32 column = blockIdx.x / kSteps * 32 + threadIdx.x / 8;
  const u32 k = blockIdx.x % kSteps * 64 + threadIdx.x % 8 * 8;
  float values[8] = {};
  if (column / 16 < Blocks::kPanels && k < Blocks::kK) {
    const char* panel = blocks.panel(column / 16);
    typename Blocks::Octet octet;
    UNROLL for (int i = 0; i < Blocks::kOctetWords; ++i) octet.words[i] =
        reinterpret_cast<const u32*>(panel)[(k / 8 * Blocks::kOctetWords + i) * 16 + column % 16];
    const char* tail = panel + Blocks::kCodeBytes;
    Blocks::to_floats(octet, Blocks::zero_point(tail, k / Blocks::kBlock, column % 16), values);
    UNROLL for (float& value : values) value *= Blocks::scale(tail, k / Blocks::kBlock, column % 16);
  }
  pdl_wait();
  UNROLL for (int i = 0; i < 8; i += kChunk<T>) {
    if (k + i < Lines::kK)
      store_pack<kChunk<T>>(lines + Lines::offset(Lines::place_of(column), k + i), values + i);
  }
}
