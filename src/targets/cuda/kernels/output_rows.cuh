// The end of flash attention: a thread's rows of P V are divided by their softmax's sums, and stored.
#pragma once

#include "query_tiles.cuh"

/// Lane l of four neighbours gives word i to lane i, and gets word l of each.
DEVICE void transpose_in_quad(u32 (&words)[4]) {
  UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = (threadIdx.x & bit) != 0;
    UNROLL for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const u32 received = __shfl_xor_sync(~0U, is_upper ? words[i] : words[i + bit], bit);
      words[i] = is_upper ? received : words[i];
      words[i + bit] = is_upper ? words[i + bit] : received;
    }
  }
}

/// What OnlineSoftmax<C> leaves. `row` is the upper of the thread's two, and `sums` are its share of theirs.
template <class C>
struct OutputRows {
  QueryTile tile;
  Index row;
  float sums[2];

  template <class R>
  DEVICE void store(const AttentionProblem& problem, const float* output, const Heads<R>& result) const {
    const int lane = threadIdx.x % 4;
    UNROLL for (int half = 0; half < 2; ++half) {
      float row_sum = sums[half];
      row_sum += __shfl_xor_sync(~0U, row_sum, 1);
      row_sum += __shfl_xor_sync(~0U, row_sum, 2);
      // With no keys at all the result is an empty sum.
      const bool zero = (C::kZeroIfMasked && !(row_sum > 0)) || problem.keys == 0;
      const float factor = fast_reciprocal(row_sum);
      const auto value = [&](int block, int e) {
        return zero ? 0.0F : output[accumulator_place(half, 2 * block + e)] * factor;
      };
      const auto exists = [&](int block) {
        return row + 8 * half < problem.queries && (C::kValueSplits * C::kValueSize == C::kValueColumns ||
                                                    tile.first_column + 8 * block < C::kValueColumns);
      };
      R* const to = result.row(tile.batch, tile.head, row + 8 * half) + tile.first_column;
      // Four lanes exchange their 16-bit pairs, so that each stores a whole block of eight columns.
      constexpr int kExchanged = kNarrowFloat<R> ? C::kValueSize / 32 * 4 : 0;
      if constexpr (kExchanged > 0) {
        UNROLL for (int block = 0; block < kExchanged; block += 4) {
          u32 words[4];
          UNROLL for (int i = 0; i < 4; ++i) words[i] = R::pack(value(block + i, 0), value(block + i, 1));
          transpose_in_quad(words);
          if (exists(block + lane))
            *reinterpret_cast<uint4*>(to + 8 * (block + lane)) = {words[0], words[1], words[2], words[3]};
        }
      }
      UNROLL for (int block = kExchanged; block < C::kValueSize / 8; ++block) {
        const float pair[2] = {value(block, 0), value(block, 1)};
        if (exists(block)) store_pack<2>(to + 8 * block + 2 * lane, pair);
      }
    }
  }
};
