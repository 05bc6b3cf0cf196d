// Convolutions as products whose rows point into the image.
#include <utility>

#include "runtime/cpu/products/conv_kernels.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using format::ConvMethod;
using Sizes = ConvSizes<int64_t>;

class ConvFactors final : public Factors {
 public:
  /// A Stem's window rows are single taps, and its image needs no padding.
  ConvFactors(const Filter& filter, bool is_stem, const Sizes& sizes, const float* image, const float* zeros)
      : filter_(filter),
        sizes_(sizes),
        image_(image + sizes.x.offset),
        zeros_(zeros),
        taps_across_(is_stem ? 1 : filter.across.size()) {
    batches = filter.weights.matrices;
    extent = {sizes.images * sizes.output_height * sizes.output_width, filter.weights.columns};
    taps = filter.down.size() * taps_across_;
    depth = filter.weights.depth / taps;
    side_by_side = true;
  }

  std::optional<Matrix> plain_rows(int64_t batch) const override {
    const std::array<int64_t, 4>& strides = sizes_.x.strides;
    const bool is_pointwise = taps == 1 && filter_.down.stride() == 1 && filter_.across.stride() == 1 &&
                              sizes_.output_height == sizes_.height && sizes_.output_width == sizes_.width;
    const bool is_even = (sizes_.height == 1 || strides[1] == sizes_.width * strides[2]) &&
                         (sizes_.images == 1 || strides[0] == sizes_.height * sizes_.width * strides[2]);
    return is_pointwise && is_even ? std::optional(Matrix{image_ + batch * depth, strides[2]}) : std::nullopt;
  }

  void find_runs(const Place& place, int64_t count, const DepthBlock& block,
                 const float** runs) const override {
    const int64_t channel = place.batch * depth + block.offset;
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

  Panels weights(const Place& place, int64_t row, Extent /*part*/, float* /*memory*/) const override {
    return filter_.weights.matrix(place.batch).from(row, place.column);
  }

 private:
  // The usual case: whole windows side by side, which reach over neither end of the image's lines.
  bool find_neighbours(const float* image, int64_t top, int64_t left, const float** runs) const {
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

  void find_window(const float* image, int64_t top, int64_t left, const DepthBlock& block,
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

  const Filter& filter_;
  const Sizes& sizes_;
  const float* image_;
  const float* zeros_;
  int64_t taps_across_;
};

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const format::Conv& conv, const Signature& signature)
      : filter_(conv, signature),
        is_stem_(conv.method() == ConvMethod::Stem),
        channels_(filter_.weights.depth / filter_.down.size() / filter_.across.size()),
        product_(conv.blocking(), conv.epilogue(), signature, false),
        zeros_(channels_ * filter_.across.size()) {
    expect(channels_ * filter_.down.size() * filter_.across.size() == filter_.weights.depth,
           "the weights do not fit the window");
  }

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    Scratch scratch;
    if (is_stem_) scratch.take<float>(size_of_images(padded(read_sizes<ConvSizes>(parameters))));
    return scratch.used() + pool.threads() * product_.scratch_bytes();
  }

  std::optional<int> run(const Call& call) const override {
    Sizes sizes = read_sizes<ConvSizes>(call.parameters);
    if (sizes.images * sizes.output_height * sizes.output_width == 0) return std::nullopt;
    const auto* image = reinterpret_cast<const float*>(call.buffers[0]);
    Scratch scratch(call.scratch);
    if (is_stem_) {
      const Sizes original = std::exchange(sizes, padded(sizes));
      auto* copy = scratch.take<float>(size_of_images(sizes));
      pad(image, original, copy, sizes, *call.pool);
      image = copy;
    }
    return product_.run(ConvFactors(filter_, is_stem_, sizes, image, zeros_.data()), call, scratch);
  }

 private:
  static int64_t size_of_images(const Sizes& dense) { return dense.images * dense.x.strides[0]; }

  // The dense image that holds just what the windows cover.
  Sizes padded(Sizes sizes) const {
    const auto covered = [](const format::Window& window, int64_t count) {
      return count > 0 ? (count - 1) * window.stride() + (window.size() - 1) * window.dilation() + 1 : 0;
    };
    sizes.height = covered(filter_.down, sizes.output_height);
    sizes.width = covered(filter_.across, sizes.output_width);
    sizes.top = sizes.left = 0;
    const int64_t line = sizes.width * channels_;
    sizes.x = {0, {sizes.height * line, line, channels_, 1}};
    return sizes;
  }

  void pad(const float* image, const Sizes& from, float* copy, const Sizes& to, ThreadPool& pool) const {
    constexpr int64_t kLines = 16;
    const int64_t lines = to.images * to.height;
    const Extent inside{std::min(from.width, to.width - from.left), channels_};
    pool.run(ceil_div(lines, kLines), [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        for (int64_t line = *task * kLines; line < std::min(lines, (*task + 1) * kLines); ++line) {
          float* target = copy + line * to.x.strides[1];
          std::fill_n(target, to.x.strides[1], 0.0F);
          const int64_t y = line % to.height - from.top;
          if (y < 0 || y >= from.height || inside.rows <= 0) continue;
          copy_matrix(target + from.left * inside.columns, {inside.columns, 1},
                      image + from.x.offset + line / to.height * from.x.strides[0] + y * from.x.strides[1],
                      {from.x.strides[2], from.x.strides[3]}, inside, sizeof(float));
        }
      }
    });
  }

  Filter filter_;
  bool is_stem_;
  int64_t channels_;  // In each group.
  Product product_;
  std::vector<float> zeros_;
};

}  // namespace

Filter::Filter(const format::Conv& conv, const Signature& signature)
    : down(present(conv.down())),
      across(present(conv.across())),
      weights(present(conv.weights()), signature) {
  for (const format::Window& window : {down, across}) {
    expect(std::min({window.size(), window.stride(), window.dilation()}) > 0, "a window is empty");
  }
  expect(down.size() <= weights.depth / across.size() &&
             (conv.method() == ConvMethod::Direct || weights.matrices == 1),
         "the weights do not fit the window");
}

LoadedKernel load(const format::Conv& conv, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<ConvSizes>);
  expect(conv.method() <= ConvMethod::MAX, "the method of convolution is unknown");
  if (conv.method() == ConvMethod::Depthwise) return load_depthwise(conv, signature);
  if (conv.method() == ConvMethod::Winograd2) return load_winograd(conv, 2, signature);
  if (conv.method() == ConvMethod::Winograd4) return load_winograd(conv, 4, signature);
  return std::make_unique<ConvKernel>(conv, signature);
}

}  // namespace castiron::cpu
