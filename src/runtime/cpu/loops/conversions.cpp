#include "runtime/cpu/loops/conversions.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/loops/conversions.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises this.
template <class From, class To>
void cast_all(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    static_cast<To*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
}

template <class From>
Conversion conversion_from(DType to) {
  if (is_8_bit_integer(to)) return cast_all<From, uint8_t>;
  if (to == DType::kI32) return cast_all<From, int32_t>;
  return to == DType::kF32 ? cast_all<From, float> : nullptr;
}

// The branches of Half's own conversion keep it from being vectorised.
void widen_halves(const void* from, void* to, int64_t count) {
  const auto* halves = static_cast<const Half*>(from);
  auto* floats = static_cast<float*>(to);
  int64_t i = 0;
#if HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64
  const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> narrow;
  for (; i + kLanes <= count; i += kLanes)
    store(hn::PromoteTo(kFloats, hn::LoadU(narrow, reinterpret_cast<const hwy::float16_t*>(halves + i))),
          floats + i);
#endif
  cast_all<Half, float>(halves + i, floats + i, count - i);
}

Conversion conversion(DType from, DType to) {
  switch (from) {
    case DType::kF16: return to == DType::kF32 ? widen_halves : nullptr;
    case DType::kBF16: return to == DType::kF32 ? cast_all<BFloat16, float> : nullptr;
    case DType::kI8: return conversion_from<int8_t>(to);
    case DType::kU8: return conversion_from<uint8_t>(to);
    case DType::kI32: return conversion_from<int32_t>(to);
    default: return nullptr;
  }
}

template <class T>
void saturate_all(const void* from, void* to, int64_t count) {
  const Floats low = splat(std::numeric_limits<T>::min());
  const Floats high = splat(std::numeric_limits<T>::max());
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats value = load(static_cast<const float*>(from) + i, count - i);
    store(nearest(at_most(at_least(value, low), high)), static_cast<T*>(to) + i, count - i);
  }
}

Conversion saturation(DType to) { return to == DType::kI8 ? saturate_all<int8_t> : saturate_all<uint8_t>; }

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(conversion);
HWY_EXPORT(saturation);

Conversion find_conversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(conversion)(from, to); }

Conversion find_saturation(DType to) { return HWY_DYNAMIC_DISPATCH(saturation)(to); }

}  // namespace castiron::cpu
#endif
