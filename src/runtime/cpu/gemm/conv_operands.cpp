#include "runtime/cpu/gemm/conv_operands.h"

namespace castiron::cpu {

ConvOperands::ConvOperands(const Filter& filter, bool is_stem, const ConvSizes<int64_t>& sizes,
                           const float* image, const float* zeros)
    : filter_(filter),
      sizes_(sizes),
      image_(image + sizes.x.offset),
      zeros_(zeros),
      taps_across_(is_stem ? 1 : filter.across.size()) {
  batches = filter.weights.matrices;
  extent = {sizes.images * sizes.output_height * sizes.output_width, filter.weights.columns};
  taps = filter.down.size() * taps_across_;
  size_k = filter.weights.size_k / taps;
  side_by_side = true;
}

std::optional<Matrix> ConvOperands::plain_rows(int64_t batch) const {
  const std::array<int64_t, 4>& strides = sizes_.x.strides;
  const bool is_pointwise = taps == 1 && filter_.down.stride() == 1 && filter_.across.stride() == 1 &&
                            sizes_.output_height == sizes_.height && sizes_.output_width == sizes_.width;
  const bool is_even = (sizes_.height == 1 || strides[1] == sizes_.width * strides[2]) &&
                       (sizes_.images == 1 || strides[0] == sizes_.height * sizes_.width * strides[2]);
  return is_pointwise && is_even ? std::optional(Matrix{image_ + batch * size_k * spread, strides[2]})
                                 : std::nullopt;
}

void ConvOperands::find_runs(const Place& place, int64_t count, const KBlock& block,
                             const float** runs) const {
  const int64_t channel = (place.batch * size_k + block.offset) * spread;
  const int64_t line = place.row / sizes_.output_width;
  int64_t x = place.row % sizes_.output_width;
  int64_t y = line % sizes_.output_height;
  const float* image = image_ + line / sizes_.output_height * sizes_.x.strides[0] + channel;
  if (count == kBandRows && x + count <= sizes_.output_width && block.taps == taps) {
    if (find_neighbours(image, y * filter_.down.stride() - sizes_.top,
                        x * filter_.across.stride() - sizes_.left, runs))
      return;
  }
  for (int64_t i = 0; i < count; ++i) {
    find_window(image, y * filter_.down.stride() - sizes_.top, x * filter_.across.stride() - sizes_.left,
                block, runs + i);
    if (++x < sizes_.output_width) continue;
    x = 0;
    if (++y < sizes_.output_height) continue;
    y = 0;
    image += sizes_.x.strides[0];
  }
  // With a wide dilation, most taps lie in the padding for all the rows.
  for (int64_t tap = 0; tap < block.taps; ++tap, runs += kBandRows) {
    if (std::count(runs, runs + count, zeros_) == count) *runs = nullptr;
  }
}

Panels ConvOperands::weights(const Place& place, int64_t row, Extent part, float* memory) const {
  return filter_.weights.part(place.batch, row, place.column, part, memory);
}

// The usual case: whole windows side by side, which reach over neither end of the image's lines.
bool ConvOperands::find_neighbours(const float* image, int64_t top, int64_t left, const float** runs) const {
  const int64_t reach =
      (kBandRows - 1) * filter_.across.stride() + (taps_across_ - 1) * filter_.across.dilation();
  if (left < 0 || left + reach >= sizes_.width) return false;
  const int64_t window_step = filter_.across.stride() * sizes_.x.strides[2];
  const int64_t tap_step = filter_.across.dilation() * sizes_.x.strides[2];
  for (int64_t i = 0, y = top; i < filter_.down.size(); ++i, y += filter_.down.dilation()) {
    if (y < 0 || y >= sizes_.height) {
      runs = std::fill_n(runs, taps_across_ * kBandRows, nullptr);
      continue;
    }
    const float* first = image + y * sizes_.x.strides[1] + left * sizes_.x.strides[2];
    for (int64_t tap = taps_across_; tap > 0; --tap, first += tap_step) {
      for (int64_t row = 0; row < kBandRows; ++row) *runs++ = first + row * window_step;
    }
  }
  return true;
}

void ConvOperands::find_window(const float* image, int64_t top, int64_t left, const KBlock& block,
                               const float** runs) const {
  const int64_t step = filter_.across.dilation();
  const int64_t pixel_stride = sizes_.x.strides[2];
  int64_t y = top;
  int64_t tap = block.first_tap;
  for (; tap >= taps_across_; tap -= taps_across_) y += filter_.down.dilation();
  for (int64_t rest = block.taps; rest > 0; tap = 0, y += filter_.down.dilation()) {
    const uint64_t width = y >= 0 && y < sizes_.height ? sizes_.width : 0;
    const float* line = image + y * sizes_.x.strides[1];
    for (int64_t x = left + tap * step; tap < taps_across_ && rest > 0;
         ++tap, --rest, x += step, runs += kBandRows) {
      *runs = static_cast<uint64_t>(x) < width ? line + x * pixel_stride : zeros_;
    }
  }
}

}  // namespace castiron::cpu
