#include "runtime/cpu/gemm/winograd.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/winograd.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

template <size_t kCount>
using Line = std::array<Floats, kCount>;

constexpr float kNear2 = kWinogradNear * kWinogradNear;
constexpr float kFar2 = kWinogradFar * kWinogradFar;

// Each point weighs the inputs by the coefficients of the polynomial whose roots are the other finite points.
HWY_INLINE Line<4> spread(const Line<4>& x) { return {x[2] - x[0], x[2] + x[1], x[2] - x[1], x[3] - x[1]}; }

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

// Output i weighs each point by its i-th power.
HWY_INLINE Line<2> collect(const Line<4>& x) { return {x[0] + x[1] + x[2], x[1] - x[2] + x[3]}; }

HWY_INLINE Line<4> collect(const Line<6>& x) {
  const Floats near_even = x[1] + x[2];
  const Floats near_odd = (x[1] - x[2]) * splat(kWinogradNear);
  const Floats far_even = x[3] + x[4];
  const Floats far_odd = (x[3] - x[4]) * splat(kWinogradFar);
  return {x[0] + near_even + far_even, near_odd + far_odd,
          hn::MulAdd(splat(kNear2), near_even, splat(kFar2) * far_even),
          hn::MulAdd(splat(kNear2), near_odd, hn::MulAdd(splat(kFar2), far_odd, x[5]))};
}

template <size_t kCount, size_t kLines>
HWY_INLINE Line<kLines> column_of(const std::array<Line<kCount>, kLines>& lines, size_t column) {
  Line<kLines> result;
  for (size_t i = 0; i < kLines; ++i) result[i] = lines[i][column];
  return result;
}

template <int kSpan>
HWY_INLINE void spread_vector(const float* const* pixels, int64_t channel, int64_t count, float* points,
                              int64_t point_stride) {
  std::array<Line<kSpan>, kSpan> lines;
  for (int y = 0; y < kSpan; ++y) {
    for (int x = 0; x < kSpan; ++x) lines[y][x] = load(pixels[y * kSpan + x] + channel, count);
    lines[y] = spread(lines[y]);
  }
  for (int x = 0; x < kSpan; ++x) {
    const Line<kSpan> column = spread(column_of(lines, x));
    for (int y = 0; y < kSpan; ++y) store(column[y], points + (y * kSpan + x) * point_stride + channel);
  }
}

template <int kSpan>
void to_points(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes)
    spread_vector<kSpan>(pixels, channel, kLanes, points, point_stride);
  if (channel < channels) spread_vector<kSpan>(pixels, channel, channels - channel, points, point_stride);
}

template <int kSpan>
void to_pixels(const float* points, int64_t point_stride, int64_t channels, float* pixels,
               int64_t pixel_stride) {
  constexpr int kSize = kSpan - 2;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    std::array<Line<kSize>, kSpan> lines;
    for (int y = 0; y < kSpan; ++y) {
      Line<kSpan> line;
      for (int x = 0; x < kSpan; ++x) line[x] = load(points + (y * kSpan + x) * point_stride + channel);
      lines[y] = collect(line);
    }
    for (int x = 0; x < kSize; ++x) {
      const Line<kSize> column = collect(column_of(lines, x));
      for (int y = 0; y < kSize; ++y) store(column[y], pixels + (y * kSize + x) * pixel_stride + channel);
    }
  }
}

WinogradTransforms winograd_transforms(int size) {
  return size == 2 ? WinogradTransforms{to_points<4>, to_pixels<4>}
                   : WinogradTransforms{to_points<6>, to_pixels<6>};
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(winograd_transforms);

WinogradTransforms find_winograd_transforms(int size) {
  return HWY_DYNAMIC_DISPATCH(winograd_transforms)(size);
}

}  // namespace castiron::cpu
#endif
