// The online softmax of flash attention. For each query it keeps the largest score so far and the sum of the
// exponentials, and corrects the output so far whenever that maximum grows.
//
// It works on the accumulator layout that mma.sync and wgmma share: a thread holds two rows, eight apart, and
// of every eight columns the two at 2 * (lane % 4). So four neighbouring lanes hold a row between them.
#pragma once

#include "common.cuh"

DEVICE float minus_infinity() { return __uint_as_float(0xff800000U); }

/// A [batch, head, row, column] array. Only the bias may have a column stride other than 1.
template <class T>
struct Heads {
  T* data;
  Index batch_stride, head_stride, row_stride, column_stride;

  DEVICE T* row(Index batch, Index head, Index index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

struct AttentionSizes {
  Index heads, queries, keys;
  float scale;
  float fill_limit;  ///< With kHasFills, a bias that is at most this replaces its score.
};

/// The part of the output that this block computes.
struct QueryTile {
  Index batch, head, first;

  DEVICE QueryTile(const AttentionSizes& sizes, int rows) {
    const Index tiles = plain_div(sizes.queries + rows - 1, Index(rows));
    const Index pair = plain_div(Index(blockIdx.x), tiles);
    first = plain_mod(Index(blockIdx.x), tiles) * rows;
    head = plain_mod(pair, sizes.heads);
    batch = plain_div(pair, sizes.heads);
  }
};

/// Config has kKeys (a tile's), kValueSize (padded to 16), kHasBias, kBiasInPairs, kHasFills, kWholeKeys and
/// kZeroIfMasked.
template <class C>
class OnlineSoftmax {
 public:
  using Scores = float[C::kKeys / 2];
  using Output = float[C::kValueSize / 2];

  /// `row` is the upper of the thread's two.
  DEVICE OnlineSoftmax(const AttentionSizes& sizes, const Heads<const float>& bias, const QueryTile& tile,
                       Index row)
      : sizes_(sizes), bias_stride_(bias.column_stride), row_(row) {
    UNROLL for (int half = 0; half < 2; ++half) bias_[half] =
        bias.row(tile.batch, tile.head, lesser(row + 8 * half, sizes.queries - 1));
  }

  /// Issues the loads of a tile's bias, so that they overlap its GEMM.
  DEVICE void load_bias(Scores& bias, Index first_key) const {
    if constexpr (C::kHasBias) {
      UNROLL for (int i = 0; i < C::kKeys / 2; i += 2) {
        const Index key = key_of(first_key, i);
        const float* row = bias_[i / 2 % 2];
        if constexpr (C::kBiasInPairs) {
          const Pack<float, 2> pair = load_pack<2>(row + (exists(key) ? key : 0));
          bias[i] = pair[0];
          bias[i + 1] = pair[1];
        } else {
          UNROLL for (int e = 0; e < 2; ++e) bias[i + e] =
              row[(exists(key + e) ? key + e : 0) * bias_stride_];
        }
      }
    }
  }

  /// Turns a tile of Q Kᵀ into unnormalized probabilities, and gives the factors by which the two rows'
  /// output so far must be multiplied.
  DEVICE void update(Scores& scores, const Scores& bias, Index first_key, float (&correction)[2]) {
    // Without a bias the scale is folded into the exponent. With one, it may be near the largest float, so
    // the maximum is subtracted before anything multiplies it.
    constexpr bool kScalesFirst = C::kHasBias || !C::kPositiveScale;
    const float factor = kScalesFirst ? kLog2E : sizes_.scale * kLog2E;
    if constexpr (kScalesFirst) {
      UNROLL for (int i = 0; i < C::kKeys / 2; ++i) {
        const bool is_filled = C::kHasFills && bias[i] <= sizes_.fill_limit;
        scores[i] = is_filled ? bias[i] : fmaf(scores[i], sizes_.scale, C::kHasBias ? bias[i] : 0.0F);
      }
    }
    if (!C::kWholeKeys && first_key + C::kKeys > sizes_.keys) {
      UNROLL for (int i = 0; i < C::kKeys / 2; ++i) scores[i] =
          exists(key_of(first_key, i)) ? scores[i] : minus_infinity();
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      float row_max = row_max_[half];
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) row_max = fmaxf(row_max, scores[place(half, j)]);
      row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 1));
      row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 2));
      const float base = row_max == minus_infinity() ? 0.0F : row_max;
      correction[half] = fast_exp2((row_max_[half] - base) * factor);
      row_max_[half] = row_max;
      row_sum_[half] *= correction[half];
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) {
        float& score = scores[place(half, j)];
        score = fast_exp2(kScalesFirst ? (score - base) * factor : fmaf(score, factor, -base * factor));
        row_sum_[half] += score;
      }
    }
  }

  static DEVICE void rescale(Output& output, const float (&correction)[2]) {
    UNROLL for (int i = 0; i < C::kValueSize / 2; ++i) output[i] *= correction[i / 2 % 2];
  }

  /// The A fragment of P V, for 16 of the tile's keys.
  static DEVICE void pack(u32 (&operand)[4], const Scores& probabilities, int block) {
    UNROLL for (int i = 0; i < 4; ++i) operand[i] =
        C::Element::pack(probabilities[8 * block + 2 * i], probabilities[8 * block + 2 * i + 1]);
  }

  template <class R>
  DEVICE void store(const Output& output, const Heads<R>& result, const QueryTile& tile) const {
    UNROLL for (int half = 0; half < 2; ++half) {
      float row_sum = row_sum_[half];
      row_sum += __shfl_xor_sync(~0U, row_sum, 1);
      row_sum += __shfl_xor_sync(~0U, row_sum, 2);
      // With no keys at all the result is an empty sum.
      const bool zero = (C::kZeroIfMasked && !(row_sum > 0)) || sizes_.keys == 0;
      const float factor = fast_reciprocal(row_sum);
      if (row_ + 8 * half >= sizes_.queries) continue;
      R* const to = result.row(tile.batch, tile.head, row_ + 8 * half) + threadIdx.x % 4 * 2;
      UNROLL for (int j = 0; j < C::kValueColumns / 4; j += 2) {
        const float pair[2] = {zero ? 0.0F : output[place(half, j)] * factor,
                               zero ? 0.0F : output[place(half, j + 1)] * factor};
        store_pack<2>(to + 4 * j, pair);
      }
    }
  }

 private:
  static DEVICE constexpr int place(int half, int j) { return j / 2 * 4 + half * 2 + j % 2; }
  static DEVICE Index key_of(Index first_key, int i) {
    return first_key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }
  DEVICE bool exists(Index key) const { return C::kWholeKeys || key < sizes_.keys; }

  const AttentionSizes& sizes_;
  const float* bias_[2];
  Index bias_stride_, row_;
  float row_max_[2] = {minus_infinity(), minus_infinity()};
  float row_sum_[2] = {0, 0};
};
