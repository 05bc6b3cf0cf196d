#include "runtime/cpu/gemm/winograd.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/winograd.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<int16_t> kShorts;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

template <size_t kCount, class Vector = Floats>
using Line = std::array<Vector, kCount>;

constexpr float kNear2 = kWinogradNear * kWinogradNear;
constexpr float kFar2 = kWinogradFar * kWinogradFar;

// Each point weighs the inputs by the coefficients of the polynomial whose roots are the other finite points.
template <class Vector>
HWY_INLINE Line<4, Vector> spread(const Line<4, Vector>& x) {
  return {x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]};
}

HWY_INLINE Line<6> spread(const Line<6>& x) {
  const Floats near_even = hn::NegMulAdd(splat(kFar2), x[2], x[4]);
  const Floats near_odd = hn::NegMulAdd(splat(kFar2), x[1], x[3]);
  const Floats far_even = hn::NegMulAdd(splat(kNear2), x[2], x[4]);
  const Floats far_odd = hn::NegMulAdd(splat(kNear2), x[1], x[3]);
  return {hn::MulAdd(splat(kNear2 * kFar2), x[0], hn::NegMulAdd(splat(kNear2), x[2], near_even)),
          hn::MulAdd(splat(kWinogradNear), near_odd, near_even),
          hn::NegMulAdd(splat(kWinogradNear), near_odd, near_even),
          hn::MulAdd(splat(kWinogradFar), far_odd, far_even),
          hn::NegMulAdd(splat(kWinogradFar), far_odd, far_even),
          hn::NegMulAdd(splat(kNear2), near_odd, hn::NegMulAdd(splat(kFar2), x[3], x[5]))};
}

[[maybe_unused]] HWY_INLINE Line<6, Shorts> spread(const Line<6, Shorts>& x) {
  const Shorts near_even = x[4] - hn::ShiftLeft<2>(x[2]);
  const Shorts near_odd = x[3] - hn::ShiftLeft<2>(x[1]);
  const Shorts far_even = x[4] - x[2];
  const Shorts far_odd = hn::ShiftLeft<1>(x[3] - x[1]);
  return {hn::ShiftLeft<2>(x[0] - x[2]) + far_even,
          near_even + near_odd,
          near_even - near_odd,
          far_even + far_odd,
          far_even - far_odd,
          x[5] - x[3] - hn::ShiftLeft<1>(far_odd)};
}

// Output i weighs each point by its i-th power.
template <class Vector>
HWY_INLINE Line<2, Vector> collect(const Line<4, Vector>& x) {
  return {x[0] + x[1] + x[2], x[1] - x[2] + x[3]};
}

HWY_INLINE Line<4> collect(const Line<6>& x) {
  const Floats near_even = x[1] + x[2];
  const Floats near_odd = (x[1] - x[2]) * splat(kWinogradNear);
  const Floats far_even = x[3] + x[4];
  const Floats far_odd = (x[3] - x[4]) * splat(kWinogradFar);
  return {x[0] + near_even + far_even, near_odd + far_odd,
          hn::MulAdd(splat(kNear2), near_even, splat(kFar2) * far_even),
          hn::MulAdd(splat(kNear2), near_odd, hn::MulAdd(splat(kFar2), far_odd, x[5]))};
}

// The weights at infinity are halved, to fit int16.
[[maybe_unused]] HWY_INLINE Line<4, Ints> collect(const Line<6, Ints>& x) {
  const Ints near_even = x[1] + x[2];
  const Ints near_odd = x[1] - x[2];
  const Ints far_even = x[3] + x[4];
  const Ints far_odd = hn::ShiftLeft<1>(x[3] - x[4]);
  return {x[0] + near_even + far_even, near_odd + far_odd, near_even + hn::ShiftLeft<2>(far_even),
          near_odd + hn::ShiftLeft<2>(far_odd) + hn::ShiftLeft<1>(x[5])};
}

template <class Vector, size_t kCount, size_t kLines>
HWY_INLINE Line<kLines, Vector> column_of(const std::array<Line<kCount, Vector>, kLines>& lines,
                                          size_t column) {
  Line<kLines, Vector> result;
  for (size_t i = 0; i < kLines; ++i) result[i] = lines[i][column];
  return result;
}

// The vectors of an image of T.
template <class T>
struct Arithmetic {
  using Points = Shorts;
  using Sums = Ints;
  static constexpr int64_t kPerFloat = 2;

  static HWY_INLINE Shorts read(const T* from, int64_t count) {
    const hn::Rebind<T, hn::ScalableTag<int16_t>> bytes;
    if (count >= 2 * kLanes) return hn::PromoteTo(kShorts, hn::LoadU(bytes, from));
    std::array<T, 2 * kLanes> lanes{};
    std::copy_n(from, count, lanes.data());
    return hn::PromoteTo(kShorts, hn::LoadU(bytes, lanes.data()));
  }
  template <int kSize>
  static HWY_INLINE Ints divide(Ints multiple) {
    // Nine times this is 1 in 32 bits.
    constexpr int32_t kNinth = 0x38e38e39;
    return hn::ShiftRight<winograd_lost_bits(kSize)>(kSize == 2 ? multiple
                                                                : multiple * hn::Set(kInts, kNinth));
  }
};

template <>
struct Arithmetic<float> {
  using Points = Floats;
  using Sums = Floats;
  static constexpr int64_t kPerFloat = 1;

  static HWY_INLINE Floats read(const float* from, int64_t count) { return load(from, count); }
  template <int kSize>
  static HWY_INLINE Floats divide(Floats sum) {
    return sum;
  }
};

template <class T, int kSpan>
HWY_INLINE void spread_vector(const std::byte* const* pixels, int64_t channel, int64_t count, float* points,
                              int64_t point_stride) {
  using Points = Line<kSpan, typename Arithmetic<T>::Points>;
  std::array<Points, kSpan> lines;
  for (int y = 0; y < kSpan; ++y) {
    for (int x = 0; x < kSpan; ++x)
      lines[y][x] = Arithmetic<T>::read(reinterpret_cast<const T*>(pixels[y * kSpan + x]) + channel, count);
    lines[y] = spread(lines[y]);
  }
  for (int x = 0; x < kSpan; ++x) {
    const Points column = spread(column_of(lines, x));
    for (int y = 0; y < kSpan; ++y)
      store(hn::BitCast(kFloats, column[y]), points + (y * kSpan + x) * point_stride);
  }
}

template <class T, int kSpan>
void to_points(const std::byte* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  constexpr int64_t kAtOnce = kLanes * Arithmetic<T>::kPerFloat;
  int64_t channel = 0;
  for (; channel + kAtOnce <= channels; channel += kAtOnce, points += kLanes)
    spread_vector<T, kSpan>(pixels, channel, kAtOnce, points, point_stride);
  if (channel < channels) spread_vector<T, kSpan>(pixels, channel, channels - channel, points, point_stride);
}

template <class T, int kSpan>
void to_pixels(const float* points, int64_t point_stride, int64_t channels, float* pixels,
               int64_t pixel_stride) {
  using Sums = typename Arithmetic<T>::Sums;
  constexpr int kSize = kSpan - 2;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    std::array<Line<kSize, Sums>, kSpan> lines;
    for (int y = 0; y < kSpan; ++y) {
      Line<kSpan, Sums> line;
      for (int x = 0; x < kSpan; ++x)
        line[x] = hn::BitCast(hn::DFromV<Sums>(), load(points + (y * kSpan + x) * point_stride + channel));
      lines[y] = collect(line);
    }
    for (int x = 0; x < kSize; ++x) {
      const Line<kSize, Sums> column = collect(column_of(lines, x));
      for (int y = 0; y < kSize; ++y) {
        store(hn::BitCast(kFloats, Arithmetic<T>::template divide<kSize>(column[y])),
              pixels + (y * kSize + x) * pixel_stride + channel);
      }
    }
  }
}

template <class T>
WinogradTransforms transforms_of(int size) {
  return size == 2 ? WinogradTransforms{to_points<T, 4>, to_pixels<T, 4>}
                   : WinogradTransforms{to_points<T, 6>, to_pixels<T, 6>};
}

WinogradTransforms winograd_transforms(int size, [[maybe_unused]] DType image) {
  // Only these have a find_int16_kernel().
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) {
    if (image == DType::kI8) return transforms_of<int8_t>(size);
    if (image == DType::kU8) return transforms_of<uint8_t>(size);
  }
  return transforms_of<float>(size);
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(winograd_transforms);

WinogradTransforms find_winograd_transforms(int size, DType image) {
  return HWY_DYNAMIC_DISPATCH(winograd_transforms)(size, image);
}

}  // namespace castiron::cpu
#endif
