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

CASTIRON_INTERLEAVED float exponentiate(float* scores, int64_t count, const ScoreTerms& terms) {
  const Floats largest = hn::MaxOfLanes(kFloats, scale_scores(scores, count, terms));
  Floats sum = splat(0);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) sum = sum + exponentiate_vectors<4>(scores + i, largest);
  for (; i < count; i += kLanes) sum = sum + exponentiate_vectors<1>(scores + i, largest);
  return hn::GetLane(hn::SumOfLanes(kFloats, sum));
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
HWY_EXPORT(drop_tail);
HWY_EXPORT(magnitude);

int64_t count_without_tail(const float* x, int64_t count, float limit) {
  return HWY_DYNAMIC_DISPATCH(drop_tail)(x, count, limit);
}

float largest_magnitude(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(magnitude)(x, count); }

float exponentiate_scores(float* scores, int64_t count, const ScoreTerms& terms) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(scores, count, terms);
}

}  // namespace castiron::cpu
#endif
