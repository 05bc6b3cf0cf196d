#include "runtime/cpu/gemm/winograd_direct.h"

#include <array>
#include <cmath>

#include "runtime/cpu/gemm/winograd.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kSide = 3;
constexpr int64_t kTaps = kSide * kSide;

using Filters = std::array<float, kPanelWidth>;

struct Term {
  int64_t point = 0;
  float factor = 0;
};

// A plan has only the transformed weights. Along an axis, a point's weight is the filter's polynomial at that
// point, over the product of its distances to the other points. So the first tap is had from the point 0, the
// last from infinity, and the middle one from the difference of two opposite points.
std::array<Term, 2> terms_of(int64_t tap, int64_t size) {
  constexpr float kNear2 = kWinogradNear * kWinogradNear;
  constexpr float kFar2 = kWinogradFar * kWinogradFar;
  if (tap == 0) return {{{0, size == 2 ? -1 : kNear2 * kFar2}}};
  if (tap == 2) return {{{size + 1, 1}}};
  const float factor = size == 2 ? 1 : kWinogradNear * (kNear2 - kFar2);
  return {{{1, factor}, {2, -factor}}};
}

Filters weights_of(const SpoiltPatch& patch, int64_t tap, int64_t channel, int64_t first_filter) {
  Filters weights{};
  for (const Term down : terms_of(tap / kSide, patch.size)) {
    for (const Term across : terms_of(tap % kSide, patch.size)) {
      const float factor = down.factor * across.factor;
      const int64_t point = down.point * (patch.size + 2) + across.point;
      const float* stored = patch.weights.from(point * patch.channels + channel, first_filter).data;
      for (int64_t i = 0; factor != 0 && i < kPanelWidth; ++i) weights[i] += factor * stored[i];
    }
  }
  return weights;
}

const float* input_of(const SpoiltPatch& patch, int64_t output, int64_t tap) {
  return patch
      .pixels[(output / patch.size + tap / kSide) * (patch.size + 2) + output % patch.size + tap % kSide];
}

// Inside a region of NaNs the transforms are right already.
bool is_all_nan(const SpoiltPatch& patch) {
  for (int64_t output = 0; output < patch.size * patch.size; ++output) {
    bool has_nan = false;
    for (int64_t tap = 0; tap < kTaps; ++tap) has_nan = has_nan || std::isnan(*input_of(patch, output, tap));
    if (!has_nan) return false;
  }
  return true;
}

}  // namespace

void convolve_directly(const SpoiltPatch& patch, float* outputs, int64_t stride) {
  if (is_all_nan(patch)) return;
  const int64_t count = patch.size * patch.size;
  std::fill_n(outputs, count * stride, 0.0F);
  for (int64_t first = 0; first < stride; first += kPanelWidth) {
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      for (int64_t channel = 0; channel < patch.channels; ++channel) {
        const Filters weights = weights_of(patch, tap, channel, first);
        for (int64_t output = 0; output < count; ++output) {
          const float x = input_of(patch, output, tap)[channel];
          for (int64_t i = 0; i < kPanelWidth; ++i) outputs[output * stride + first + i] += x * weights[i];
        }
      }
    }
  }
}

}  // namespace castiron::cpu
