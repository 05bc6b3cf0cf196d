#include "runtime/cpu/gemm/depthwise.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

using Outputs = std::array<Floats, kSlideLength>;

// Each pixel is loaded once, for all the outputs whose windows hold it.
template <int kTaps, int kStride>
HWY_INLINE Outputs slide(const float* const* pixels, int64_t lines, const float* weights, int64_t channel,
                         int64_t count) {
  constexpr int kSpan = (kSlideLength - 1) * kStride + kTaps;
  Outputs accumulators;
  CASTIRON_UNROLLED for (Floats& sum : accumulators) sum = splat(0);
  for (; lines > 0; --lines, pixels += kSpan, weights += kTaps * kPanelWidth) {
    std::array<Floats, kTaps> taps;
    CASTIRON_UNROLLED for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + tap * kPanelWidth);
    CASTIRON_UNROLLED for (int x = 0; x < kSpan; ++x) {
      const Floats pixel = load(pixels[x] + channel, count);
      CASTIRON_UNROLLED for (int i = 0; i < kSlideLength; ++i) {
        const int tap = x - i * kStride;
        if (tap >= 0 && tap < kTaps) accumulators[i] = hn::MulAdd(pixel, taps[tap], accumulators[i]);
      }
    }
  }
  return accumulators;
}

HWY_INLINE void write(Outputs accumulators, const Finish& finish, int64_t outputs, int64_t channel,
                      int64_t count) {
  for (const Matrix& addend : finish.addends) {
    if (addend.data == nullptr) break;
    CASTIRON_UNROLLED for (int i = 0; i < kSlideLength; ++i) {
      if (i < outputs)
        accumulators[i] = accumulators[i] + load(addend.data + i * addend.stride + channel, count);
    }
  }
  CASTIRON_UNROLLED for (int i = 0; i < kSlideLength; ++i) {
    const Floats clamped = at_most(at_least(accumulators[i], splat(finish.low)), splat(finish.high));
    if (i < outputs) store(clamped, finish.result + i * finish.result_stride + channel, count);
  }
}

template <int kTaps, int kStride>
void run_slider(const float* const* pixels, int64_t lines, const Panels& weights, const Finish& finish,
                Extent extent) {
  int64_t channel = 0;
  for (; channel + kLanes <= extent.columns; channel += kLanes) {
    write(slide<kTaps, kStride>(pixels, lines, weights.from(0, channel).data, channel, kLanes), finish,
          extent.rows, channel, kLanes);
  }
  const int64_t rest = extent.columns - channel;
  if (rest == 0) return;
  write(slide<kTaps, kStride>(pixels, lines, weights.from(0, channel).data, channel, rest), finish,
        extent.rows, channel, rest);
}

template <int kTaps, int kStride>
constexpr Slider kSlider{kTaps, kStride, run_slider<kTaps, kStride>};

Slider slider_for(int64_t taps, int64_t stride) {
  for (const Slider& slider : {kSlider<3, 1>, kSlider<3, 2>, kSlider<5, 1>, kSlider<5, 2>, kSlider<7, 1>}) {
    if (slider.taps == taps && slider.stride == stride) return slider;
  }
  return kSlider<1, 1>;
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(slider_for);

Slider find_slider(int64_t taps, int64_t stride) { return HWY_DYNAMIC_DISPATCH(slider_for)(taps, stride); }

}  // namespace castiron::cpu
#endif
