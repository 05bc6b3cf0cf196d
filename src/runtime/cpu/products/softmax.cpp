#include "runtime/cpu/products/softmax.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/products/softmax.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

float exponentiate(float* scores, int64_t count, float scale, const float* bias) {
  Floats largest = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats score = hn::MulAdd(load(scores + i), splat(scale), bias != nullptr ? load(bias + i, count - i) : splat(0));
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

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(exponentiate);

float exponentiate_scores(float* scores, int64_t count, float scale, const float* bias) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(scores, count, scale, bias);
}

}  // namespace castiron::cpu
#endif
