// Direct convolutions of floats, and the choice among the methods.
#include <utility>

#include "runtime/cpu/gemm/conv_operands.h"
#include "runtime/cpu/gemm/winograd.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using format::ConvMethod;
using Sizes = ConvSizes<int64_t>;

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const format::Conv& conv, const Signature& signature)
      : filter_(conv, signature),
        is_stem_(conv.method() == ConvMethod::Stem),
        channels_(filter_.weights.size_k / filter_.down.size() / filter_.across.size()),
        gemm_(conv.blocking(), {present(conv.epilogue()), signature}, find_micro_kernel(),
              filter_.weights.is_narrow()),
        zeros_(channels_ * filter_.across.size()) {
    expect(channels_ * filter_.down.size() * filter_.across.size() == filter_.weights.size_k,
           "the weights do not fit the window");
  }

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    Scratch scratch;
    if (is_stem_) scratch.take<float>(size_of_images(padded(read_sizes<ConvSizes>(parameters))));
    return scratch.used() + pool.threads() * gemm_.scratch_bytes();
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
    return gemm_.run(ConvOperands(filter_, is_stem_, sizes, image, zeros_.data()), call, scratch);
  }

 private:
  static int64_t size_of_images(const Sizes& dense) { return dense.images * dense.x.strides[0]; }

  Sizes padded(const Sizes& sizes) const { return filter_.padded(sizes, channels_); }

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
  Gemm gemm_;
  std::vector<float> zeros_;
};

}  // namespace

Filter::Filter(const format::Conv& conv, const Signature& signature)
    : down(present(conv.down())),
      across(present(conv.across())),
      weights(present(conv.weights()), signature,
              conv.quantized() != nullptr ? format::Layout::Quads16 : format::Layout::Panels16) {
  for (const format::Window& window : {down, across}) {
    expect(std::min({window.size(), window.stride(), window.dilation()}) > 0, "a window is empty");
  }
  expect(down.size() <= weights.size_k / across.size() &&
             (conv.method() == ConvMethod::Direct || weights.matrices == 1),
         "the weights do not fit the window");
}

Sizes Filter::padded(Sizes sizes, int64_t pixel_stride) const {
  sizes.height = covered(down, sizes.output_height);
  sizes.width = covered(across, sizes.output_width);
  sizes.top = sizes.left = 0;
  const int64_t line = sizes.width * pixel_stride;
  sizes.x = {0, {sizes.height * line, line, pixel_stride, 1}};
  return sizes;
}

LoadedKernel load(const format::Conv& conv, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<ConvSizes>);
  expect(conv.method() <= ConvMethod::MAX, "the method of convolution is unknown");
  if (conv.quantized() != nullptr) return load_int8_conv(conv, signature);
  if (conv.method() == ConvMethod::Depthwise) return load_depthwise(conv, signature);
  if (patch_size(conv.method()) > 0) return load_winograd(conv, Filter(conv, signature), signature);
  return std::make_unique<ConvKernel>(conv, signature);
}

}  // namespace castiron::cpu
