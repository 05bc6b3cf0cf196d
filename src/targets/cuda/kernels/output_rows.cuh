// The end of flash attention: a thread's rows of P V are divided by their softmax's sums, and stored.
#pragma once

#include "query_tiles.cuh"
#include "scalar.cuh"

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

template <class R, int V>
DEVICE Pack<R, V> rounded_pack(const float (&values)[V]) {
  decltype(widen(R())) rounded[V];
  UNROLL for (int i = 0; i < V; ++i) {
    if constexpr (kByte<R>) {
      rounded[i] = V % 4 == 0 ? __float2int_rn(values[i]) : fn_saturate<R>(values[i]);
    } else {
      rounded[i] = values[i];
    }
  }
  Pack<R, V> pack;
  pack.set(rounded);
  return pack;
}

/// What OnlineSoftmax<C> leaves. `row` is the upper of the thread's two, and `sums` are its share of theirs.
/// With kWholeChunks, each row of the result starts and ends on a chunk's boundary.
template <class C>
struct OutputRows {
  QueryTile tile;
  Index row;
  float sums[2];

  template <class R>
  DEVICE void store(const AttentionProblem& problem, const float* output, const Heads<R>& result) const {
    // Of each 16 columns a lane has two pairs, eight apart. After load_bytes_transposed() it has four
    // neighbours.
    constexpr int kRun = kSame<typename C::Element, f8> ? 4 : 2;
    const int lane = threadIdx.x % 4;
    UNROLL for (int half = 0; half < 2; ++half) {
      float row_sum = sums[half];
      row_sum += __shfl_xor_sync(~0U, row_sum, 1);
      row_sum += __shfl_xor_sync(~0U, row_sum, 2);
      // With no keys at all the result is an empty sum.
      const bool zero = (C::kZeroIfMasked && !(row_sum > 0)) || problem.keys == 0;
      const float factor = fast_reciprocal(row_sum) * (C::kScalesResult ? problem.value_scale : 1);
      const auto value = [&](int j) {
        const int place = kRun == 2 ? j : j / 4 * 4 + j % 2 * 2 + j / 2 % 2;
        const float mean = zero ? 0.0F : output[accumulator_place(half, place)] * factor;
        return kByte<R> ? mean + problem.result_zero : mean;
      };
      const auto exists = [&](int column) {
        return row + 8 * half < problem.queries && (C::kValueSplits * C::kValueSize == C::kValueColumns ||
                                                    tile.first_column + column < C::kValueColumns);
      };
      R* const to = result.row(tile.batch, tile.head, row + 8 * half) + tile.first_column;
      // Four lanes exchange their words, so that each stores a whole chunk.
      constexpr int kPerWord = 4 / sizeof(R);
      constexpr int kSpan = 4 * kChunk<R>;
      constexpr int kExchanged = C::kWholeChunks && kPerWord >= kRun ? C::kValueSize / kSpan * kSpan : 0;
      if constexpr (kExchanged > 0) {
        UNROLL for (int first = 0; first < kExchanged; first += kSpan) {
          u32 words[4];
          UNROLL for (int i = 0; i < 4; ++i) {
            float values[kPerWord];
            UNROLL for (int e = 0; e < kPerWord; ++e) values[e] = value(first / 4 + i * kPerWord + e);
            words[i] = rounded_pack<R>(values).words[0];
          }
          transpose_in_quad(words);
          uint4 chunk = {words[0], words[1], words[2], words[3]};
          if constexpr (kPerWord > kRun) {
            chunk = {__byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
                     __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)};
          }
          if (exists(first + kChunk<R> * lane))
            *reinterpret_cast<uint4*>(to + first + kChunk<R> * lane) = chunk;
        }
      }
      UNROLL for (int first = kExchanged; first < C::kValueSize; first += 4 * kRun) {
        float values[kRun];
        UNROLL for (int e = 0; e < kRun; ++e) values[e] = value(first / 4 + e);
        if (exists(first))
          *reinterpret_cast<Pack<R, kRun>*>(to + first + kRun * lane) = rounded_pack<R>(values);
      }
    }
  }
};
