// Float32 vectors and their functions. Like Highway's headers, it is read once for each instruction set.
#if defined(CASTIRON_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CASTIRON_VECTORS_INL_H
#undef CASTIRON_VECTORS_INL_H
#else
#define CASTIRON_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "runtime/cpu/unrolled.h"

// GCC interleaves independent chains of steps only when asked to.
#if HWY_COMPILER_GCC_ACTUAL
#define CASTIRON_INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define CASTIRON_INTERLEAVED
#endif

// HWY_INLINE, for a lambda.
#define CASTIRON_INLINED __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

/// These two touch only the first `count` elements, or a whole vector if that is less. The other lanes load
/// as 0.
HWY_INLINE Floats load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  std::array<float, kLanes> lanes{};
  std::copy_n(from, count, lanes.data());
  return load(lanes.data());
#endif
}

HWY_INLINE void store(Floats value, float* to, int64_t count) {
  if (count >= kLanes) return store(value, to);
#if HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#else
  std::array<float, kLanes> lanes{};
  store(value, lanes.data());
  std::copy_n(lanes.data(), count, to);
#endif
}

/// These two keep a NaN in `x`. On x86, minimum and maximum give their second operand if either is NaN.
HWY_INLINE Floats at_least(Floats x, Floats low) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x);
}
HWY_INLINE Floats at_most(Floats x, Floats high) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}

/// The coefficients come highest power first. Those below are minimax fits.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// e^x = mantissa * 2^exponent.
struct Exponential {
  Floats mantissa;
  Ints exponent;
};

HWY_INLINE Exponential split_exp(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats n = shifted - shifter;
  const Floats r = hn::NegMulAdd(n, splat(1.42860677e-6F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  return {polynomial(r, 0.00138436456F, 0.00837416202F, 0.0416680016F, 0.166664317F, 0.49999994F, 1.0F, 1.0F),
          hn::BitCast(kInts, shifted) - hn::BitCast(kInts, shifter)};
}

/// 0 for -127, and infinity for 128.
HWY_INLINE Floats power_of_two(Ints exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent + hn::Set(kInts, 127)));
}

/// For x up to 89. Results within a factor of two of the ends of the normal floats become 0 or infinity.
HWY_INLINE Floats quick_exp(Floats x) {
  const Exponential parts = split_exp(at_least(x, splat(-88)));
  return parts.mantissa * power_of_two(parts.exponent);
}

HWY_INLINE Floats exp(Floats x) {
  const Floats lowest = splat(-104);
  const Exponential parts = split_exp(at_most(at_least(x, lowest), splat(89)));
  const Ints half = hn::ShiftRight<1>(parts.exponent);
  // An exact zero spares masked scores the slow path of an underflow.
  return parts.mantissa * power_of_two(half) *
         hn::IfThenZeroElse(x < lowest, power_of_two(parts.exponent - half));
}

HWY_INLINE Floats log(Floats x) {
  const Mask tiny = x < splat(0x1p-126F);
  const Ints bits = hn::BitCast(kInts, hn::IfThenElse(tiny, hn::Abs(x) * splat(0x1p24F), x));
  // Splits off the power of two that leaves a mantissa between the roots of 1/2 and 2.
  const Ints exponent = hn::ShiftRight<23>(bits - hn::BitCast(kInts, splat(0.70710678F)));
  const Floats mantissa = hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(exponent));
  const Floats s = (mantissa - splat(1)) / (mantissa + splat(1));
  const Floats result = hn::MulAdd(hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(tiny, splat(24)),
                                   splat(std::numbers::ln2_v<float>),
                                   s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F));
  const Floats edge = hn::IfThenElse(x == splat(0), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(kInfinity)), result, edge);
}

/// a * sigmoid(b)
HWY_INLINE Floats gate(Floats a, Floats b) {
  return a / (splat(1) + quick_exp(at_most(hn::Neg(b), splat(89))));
}

HWY_INLINE Floats sigmoid(Floats x) { return gate(splat(1), x); }

HWY_INLINE Floats tanh(Floats x) {
  const Floats square = x * x;
  const Floats near = hn::MulAdd(
      x * square,
      polynomial(square, -0.00571703678F, 0.0206505787F, -0.0537434965F, 0.133314908F, -0.333332837F), x);
  const Floats decay = quick_exp(hn::Abs(x) * splat(-2));
  const Floats far = hn::CopySign((splat(1) - decay) / (splat(1) + decay), x);
  return hn::IfThenElse(hn::Abs(x) < splat(0.625F), near, far);
}

/// For x >= 0. It gives 0 from 4 on, where erf rounds to 1.
HWY_INLINE Floats erfc(Floats x) {
  const Floats t = at_most(x, splat(4));
  const Exponential parts =
      split_exp(t * polynomial(t, 3.01318255e-06F, -5.12204933e-05F, 0.000346600311F, -0.00102421734F,
                               -0.000647217908F, 0.0197208673F, -0.102989137F, -0.63658309F, -1.12838125F));
  return hn::IfThenZeroElse(x > splat(4), parts.mantissa * power_of_two(parts.exponent));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats near = x * polynomial(x * x, 7.8891193e-05F, -0.000802084105F, 0.00518953521F, -0.0268544443F,
                                     0.112836003F, -0.37612626F, 1.12837911F);
  return hn::IfThenElse(hn::Abs(x) < splat(1), near, hn::CopySign(splat(1) - erfc(hn::Abs(x)), x));
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats tail = splat(0.5F) * erfc(hn::Abs(x) * splat(1 / std::numbers::sqrt2_v<float>));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kScale = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return gate(x, x * polynomial(x * x, kScale * 0.044715F, kScale));
}

}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
