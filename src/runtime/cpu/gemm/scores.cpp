#include "runtime/cpu/gemm/scores.h"

#include <limits>

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/scores.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// Gives the largest of the new scores in each lane.
HWY_INLINE Floats scale_scores(float* scores, int64_t count, const ScoreTerms& terms) {
  const float* const bias = terms.bias;
  const Floats scale = splat(terms.scale);
  const Floats limit =
      splat(terms.fill_limit < 0 ? terms.fill_limit : std::numeric_limits<float>::quiet_NaN());
  const auto biased = [&](Floats score, Floats added) {
    return hn::IfThenElse(added <= limit, added, hn::MulAdd(score, scale, added));
  };
  Floats largest = splat(-kInfinity);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats score =
        bias != nullptr ? biased(load(scores + i), load(bias + i)) : load(scores + i) * scale;
    largest = hn::Max(largest, score);
    store(score, scores + i);
  }
  if (i == count) return largest;
  const Floats last = hn::IfThenElse(
      hn::FirstN(kFloats, count - i),
      biased(load(scores + i), bias != nullptr ? load(bias + i, count - i) : splat(0)), splat(-kInfinity));
  store(last, scores + i);
  return hn::Max(largest, last);
}

template <int kVectors>
HWY_INLINE Floats exponentiate_vectors(float* scores, Floats largest) {
  std::array<Floats, kVectors> weights;
  for (int i = 0; i < kVectors; ++i) weights[i] = quick_exp(load(scores + i * kLanes) - largest);
  for (int i = 0; i < kVectors; ++i) store(weights[i], scores + i * kLanes);
  for (int i = 1; i < kVectors; ++i) weights[0] = weights[0] + weights[i];
  return weights[0];
}

CASTIRON_INTERLEAVED SoftmaxSums exponentiate(float* scores, int64_t count, const ScoreTerms& terms) {
  const Floats largest = hn::MaxOfLanes(kFloats, scale_scores(scores, count, terms));
  Floats sum = splat(0);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) sum = sum + exponentiate_vectors<4>(scores + i, largest);
  for (; i < count; i += kLanes) sum = sum + exponentiate_vectors<1>(scores + i, largest);
  return {hn::GetLane(largest), hn::GetLane(hn::SumOfLanes(kFloats, sum))};
}

HWY_INLINE void prefetch_row(const HeadRows& rows, int64_t row) {
  constexpr int64_t kAhead = 16;
  constexpr int64_t kLineFloats = 16;
  for (int64_t i = 0; i < rows.depth; i += kLineFloats)
    __builtin_prefetch(rows.data + (row + kAhead) * rows.stride + i, 0, 2);
}

template <int kQueries>
void score_for(const HeadRows& queries, const HeadRows& keys, float* scores, int64_t stride) {
  for (int64_t key = 0; key < keys.count; ++key) {
    prefetch_row(keys, key);
    std::array<Floats, kQueries> sums;
    sums.fill(splat(0));
    for (int64_t i = 0; i < keys.depth; i += kLanes) {
      const Floats part = load(keys.data + key * keys.stride + i, keys.depth - i);
      CASTIRON_UNROLLED for (int query = 0; query < kQueries; ++query) sums[query] =
          hn::MulAdd(part, load(queries.data + query * queries.stride + i, keys.depth - i), sums[query]);
    }
    CASTIRON_UNROLLED for (int query = 0; query < kQueries; ++query) scores[query * stride + key] =
        hn::GetLane(hn::SumOfLanes(kFloats, sums[query]));
  }
}

// `kVectors` of the columns from `first` on. Only a lone vector may be cut short.
template <int kQueries, int kVectors>
HWY_INLINE void mix_columns(const HeadRows& weights, const HeadRows& values, int64_t first, float* results,
                            int64_t stride) {
  const int64_t count = kVectors > 1 ? kLanes : values.depth - first;
  std::array<std::array<Floats, kVectors>, kQueries> sums;
  CASTIRON_UNROLLED for (auto& row : sums) row.fill(splat(0));
  for (int64_t key = 0; key < values.count; ++key) {
    if (first == 0) prefetch_row(values, key);
    CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
      const Floats part = load(values.data + key * values.stride + first + i * kLanes, count);
      CASTIRON_UNROLLED for (int query = 0; query < kQueries; ++query) sums[query][i] =
          hn::MulAdd(splat(weights.data[query * weights.stride + key]), part, sums[query][i]);
    }
  }
  CASTIRON_UNROLLED for (int i = 0; i < kQueries * kVectors; ++i)
      store(sums[i / kVectors][i % kVectors], results + i / kVectors * stride + first + i % kVectors * kLanes,
            count);
}

template <int kQueries>
void mix_for(const HeadRows& weights, const HeadRows& values, float* results, int64_t stride) {
  constexpr int kVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 || kQueries <= 2 ? 4 : 2;
  int64_t first = 0;
  for (; first + kVectors * kLanes <= values.depth; first += kVectors * kLanes)
    mix_columns<kQueries, kVectors>(weights, values, first, results, stride);
  for (; first < values.depth; first += kLanes)
    mix_columns<kQueries, 1>(weights, values, first, results, stride);
}

void score(const HeadRows& queries, const HeadRows& keys, float* scores, int64_t stride) {
  static constexpr std::array kByCount{score_for<1>, score_for<2>, score_for<3>, score_for<4>};
  kByCount.at(queries.count - 1)(queries, keys, scores, stride);
}

void mix(const HeadRows& weights, const HeadRows& values, float* results, int64_t stride) {
  static constexpr std::array kByCount{mix_for<1>, mix_for<2>, mix_for<3>, mix_for<4>};
  kByCount.at(weights.count - 1)(weights, values, results, stride);
}

int64_t drop_tail(const float* x, int64_t count, float limit) {
  while (count >= kLanes && hn::AllTrue(kFloats, load(x + count - kLanes) < splat(limit))) count -= kLanes;
  while (count > 0 && x[count - 1] < limit) --count;
  return count;
}

float magnitude(const float* x, int64_t count) {
  // Without its sign, a float sorts as its bits do, and NaN comes after infinity.
  Ints largest = hn::Zero(kInts);
  for (int64_t i = 0; i < count; i += kLanes)
    largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(load(x + i, count - i))));
  largest = hn::Min(hn::MaxOfLanes(kInts, largest), hn::BitCast(kInts, splat(kInfinity)));
  return hn::GetLane(hn::BitCast(kFloats, largest));
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(exponentiate);
HWY_EXPORT(score);
HWY_EXPORT(mix);
HWY_EXPORT(drop_tail);
HWY_EXPORT(magnitude);

int64_t count_without_tail(const float* x, int64_t count, float limit) {
  return HWY_DYNAMIC_DISPATCH(drop_tail)(x, count, limit);
}

float largest_magnitude(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(magnitude)(x, count); }

void score_keys(const HeadRows& queries, const HeadRows& keys, float* scores, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(score)(queries, keys, scores, stride);
}

void mix_values(const HeadRows& weights, const HeadRows& values, float* results, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(mix)(weights, values, results, stride);
}

SoftmaxSums exponentiate_scores(float* scores, int64_t count, const ScoreTerms& terms) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(scores, count, terms);
}

}  // namespace castiron::cpu
#endif
