// The online softmax of flash attention. For each query it keeps the largest score so far and the sum of the
// exponentials, and corrects the output so far whenever that maximum grows.
//
// It works on the accumulator layout that mma.sync and wgmma share: a thread holds two rows, eight apart, and
// of every eight columns the two at 2 * (lane % 4). So four neighbouring lanes hold a row between them.
#pragma once

#include "output_rows.cuh"

/// The A fragment of P V for two chunks of keys. In FP8 they are in the order of load_bytes_transposed().
template <class T>
DEVICE void pack_probabilities(u32 (&operand)[4], const float* probabilities, int block) {
  const float* p = probabilities + kChunk<T> * block;
  UNROLL for (int i = 0; i < 4; ++i) {
    if constexpr (kSame<T, f8>) {
      const float* pair = p + i / 2 * 8 + i % 2 * 2;
      operand[i] = T::pack(pair[0], pair[1], pair[4], pair[5]);
    } else {
      operand[i] = T::pack(p[2 * i], p[2 * i + 1]);
    }
  }
}

/// Config has kKeys (a tile's), kValueSize (of the accumulators), kValueColumns (of the whole head),
/// kHasBias, kHasSpans, kHasFills, kHasSoftCap, kPositiveScale, kWholeKeys and kZeroIfMasked.
///
/// The generated type Bias gives the bias of kWidth neighbouring keys in two steps. fetch() makes the loads
/// that are the same for each tile of keys, and evaluate() does the rest.
template <class C, class Bias>
class OnlineSoftmax {
 public:
  using Scores = float[C::kKeys / 2];
  using Output = float[C::kValueSize / 2];

  /// `row` is the upper of the thread's two. A whole warp constructs it.
  DEVICE OnlineSoftmax(const AttentionProblem& problem, const Bias& bias, const QueryTile& tile, Index row)
      : problem_(problem),
        bias_(bias),
        tile_(tile),
        row_(row),
        spans_{span_of<C>(problem, tile, row), span_of<C>(problem, tile, row + 8)} {
    if constexpr (C::kHasBias) {
      UNROLL for (int i = 0; i < C::kKeys / 2; i += Bias::kWidth) fetched_[i / Bias::kWidth] =
          bias.fetch(tile.batch, tile.head, query_of(i), key_of(0, i));
    }
  }

  /// The bias of a tile of keys.
  DEVICE void evaluate_bias(Scores& bias, int first_key) const {
    UNROLL for (int i = 0; i < C::kKeys / 2; i += Bias::kWidth) evaluate_bias(bias + i, first_key, i);
  }

  /// Turns a tile of Q Kᵀ into unnormalized probabilities. rescale() must follow before they are used. With
  /// kIsKnown, `known_bias` is the tile's.
  template <bool kIsKnown = false>
  DEVICE void update(Scores& scores, int first_key, const float* known_bias = nullptr) {
    const bool is_biased =
        C::kHasBias && (!C::kHasSpans || __any_sync(~0U, !spans_[0].is_plain || !spans_[1].is_plain));
    // Without a bias the scale is folded into the exponent.
    float scale = problem_.scale;
    if constexpr (C::kHasSoftCap || !C::kPositiveScale) {
      UNROLL for (float& score : scores) score = C::kHasSoftCap ? fast_tanh(score * scale) : score * scale;
      scale = C::kHasSoftCap ? problem_.soft_cap : 1;
    }
    if constexpr (C::kHasBias) {
      if (is_biased) add_bias<kIsKnown>(scores, first_key, scale, known_bias);
    }
    if (meets_end_of_span(first_key)) mask(scores, first_key);
    const float factor = is_biased ? kLog2E : scale * kLog2E;

    // The maximum may lag until a probability would pass 2^kSlack, so most tiles need no correction.
    // FP8 has few exponents, so there the probabilities are 2^kBoost times larger, as are their sums. That is
    // 112, which FP8 holds exactly, so a row's largest is not rounded.
    constexpr float kBoost = kSame<typename C::Element, f8> ? 6.8073549F : 0;
    constexpr float kSlack = kSame<typename C::Element, f8> ? 2 : 6;
    float largest[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      largest[half] = row_max_[half];
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) largest[half] =
          fmaxf(largest[half], scores[accumulator_place(half, j)]);
    }
    has_grown_ = __any_sync(
        ~0U, (largest[0] - row_max_[0]) * factor > kSlack || (largest[1] - row_max_[1]) * factor > kSlack);
    if (has_grown_) {
      UNROLL for (int half = 0; half < 2; ++half) {
        largest[half] = fmaxf(largest[half], __shfl_xor_sync(~0U, largest[half], 1));
        largest[half] = fmaxf(largest[half], __shfl_xor_sync(~0U, largest[half], 2));
        correction_[half] = fast_exp2((row_max_[half] - base_of(largest[half])) * factor);
        row_max_[half] = largest[half];
        row_sum_[half] *= correction_[half];
      }
    }
    // A bias may be near the largest float, so there the maximum is subtracted before anything multiplies it.
    if (is_biased) {
      UNROLL for (int i = 0; i < C::kKeys / 2; ++i) scores[i] -= base_of(row_max_[i / 2 % 2]);
    }
    UNROLL for (int i = 0; i < C::kKeys / 2; ++i) {
      scores[i] = fast_exp2(
          fmaf(scores[i], factor,
               is_biased ? kBoost : -base_of(row_max_[i / 2 % 2]) * factor + (kBoost == 0 ? -0.0F : kBoost)));
      row_sum_[i / 2 % 2] += scores[i];
    }
  }

  /// Keeps what follows behind update(). The assembler would hoist a wait for MMAs above the exponentials
  /// that are to overlap them, but not across a branch that depends on those. No sum is negative.
  DEVICE void await_update() const {
    if (__any_sync(~0U, row_sum_[0] + row_sum_[1] < 0)) asm volatile("nanosleep.u32 0;");
  }

  DEVICE void rescale(Output& output) const {
    if (!has_grown_) return;
    UNROLL for (int i = 0; i < C::kValueSize / 2; ++i) output[i] *= correction_[i / 2 % 2];
  }

  DEVICE OutputRows<C> rows() const { return {tile_, row_, {row_sum_[0], row_sum_[1]}}; }

 private:
  static DEVICE int key_of(int first_key, int i) {
    return first_key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }
  DEVICE Index query_of(int i) const { return lesser(row_ + i / 2 % 2 * 8, problem_.queries - 1); }

  // A key beyond the last one takes the bias of one that exists, and is masked afterwards.
  DEVICE void evaluate_bias(float* bias, int first_key, int i) const {
    const int key = C::kWholeKeys ? key_of(first_key, i)
                                  : lesser<int>(key_of(first_key, i), problem_.keys - Bias::kWidth);
    bias_.evaluate(tile_.batch, tile_.head, query_of(i), key, fetched_[i / Bias::kWidth], bias);
  }

  template <bool kIsKnown>
  DEVICE void add_bias(Scores& scores, int first_key, float scale, const float* known_bias) const {
    if (first_key >= problem_.keys) return;
    UNROLL for (int i = 0; i < C::kKeys / 2; i += Bias::kWidth) {
      float evaluated[Bias::kWidth];
      if constexpr (!kIsKnown) evaluate_bias(evaluated, first_key, i);
      const float* bias = kIsKnown ? known_bias + i : evaluated;
      UNROLL for (int e = 0; e < Bias::kWidth; ++e) {
        scores[i + e] =
            C::kHasFills && bias[e] <= problem_.fill_limit ? bias[e] : fmaf(scores[i + e], scale, bias[e]);
      }
    }
  }

  DEVICE bool meets_end_of_span(int first_key) const {
    if constexpr (!C::kHasSpans) return !C::kWholeKeys && first_key + C::kKeys > problem_.keys;
    return __any_sync(~0U, first_key < greater(spans_[0].first, spans_[1].first) ||
                               first_key + C::kKeys > lesser(spans_[0].end, spans_[1].end));
  }

  DEVICE void mask(Scores& scores, int first_key) const {
    static_assert(C::kKeys / 4 < 64);
    // A bit for each of the thread's keys in a row that comes before `key`.
    const auto before = [&](int key) {
      const u32 offset = lesser(greater(key - key_of(first_key, 0), 0), C::kKeys);
      return (1ULL << (offset / 8 * 2 + lesser(offset % 8, 2U))) - 1;
    };
    UNROLL for (int half = 0; half < 2; ++half) {
      const u64 visible = before(spans_[half].end) & ~(C::kHasSpans ? before(spans_[half].first) : 0);
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) {
        if ((u32(visible >> j / 32 * 32) & 1U << j % 32) == 0)
          scores[accumulator_place(half, j)] = minus_infinity();
      }
    }
  }

  const AttentionProblem& problem_;
  const Bias& bias_;
  const QueryTile tile_;
  const Index row_;
  const KeySpan spans_[2];
  typename Bias::Fetched fetched_[C::kKeys / 2 / Bias::kWidth];
  float row_max_[2] = {minus_infinity(), minus_infinity()};
  float row_sum_[2] = {0, 0};
  float correction_[2];
  bool has_grown_;
};
