#include "runtime/cpu/products/scores.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/products/scores.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

float exponentiate(float* scores, int64_t count, float scale, const float* bias) {
  Floats largest = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats score =
        hn::MulAdd(load(scores + i), splat(scale), bias != nullptr ? load(bias + i, count - i) : splat(0));
    if (count - i < kLanes) score = hn::IfThenElse(hn::FirstN(kFloats, count - i), score, splat(-kInfinity));
    largest = hn::Max(largest, score);
    store(score, scores + i);
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  Floats sum = splat(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = quick_exp(load(scores + i) - largest);
    sum = sum + weight;
    store(weight, scores + i);
  }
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

float exponentiate_scores(float* scores, int64_t count, float scale, const float* bias) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(scores, count, scale, bias);
}

}  // namespace castiron::cpu
#endif
