// Between float32 vectors and int8 or uint8 in memory. It is read once for each instruction set.
#if defined(CASTIRON_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CASTIRON_BYTES_INL_H
#undef CASTIRON_BYTES_INL_H
#else
#define CASTIRON_BYTES_INL_H
#endif

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {

template <class T>
constexpr hn::Rebind<T, hn::ScalableTag<float>> kBytes;

/// As for floats, these touch only the first `count` elements.
template <class T>
HWY_INLINE Floats load(const T* from, int64_t count) {
  if (count >= kLanes) return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes<T>, from)));
  std::array<T, kLanes> lanes{};
  std::copy_n(from, count, lanes.data());
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes<T>, lanes.data())));
}

/// Halves go to the even neighbour. `x` is small.
HWY_INLINE Ints nearest(Floats x) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

/// `value` is within the range of T.
template <class T>
HWY_INLINE void store(Ints value, T* to, int64_t count) {
#if HWY_TARGET <= HWY_AVX3
  const auto bytes = _mm512_maskz_cvtepi32_epi8(0xffff, value.raw);
  if (count >= kLanes) return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), bytes);
  _mm_mask_storeu_epi8(to, hn::FirstN(kFloats, count).raw, bytes);
#else
  const auto bytes = hn::DemoteTo(kBytes<T>, value);
  if (count >= kLanes) return hn::StoreU(bytes, kBytes<T>, to);
  std::array<T, kLanes> lanes{};
  hn::StoreU(bytes, kBytes<T>, lanes.data());
  std::copy_n(lanes.data(), count, to);
#endif
}

}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
