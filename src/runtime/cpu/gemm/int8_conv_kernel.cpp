// Convolutions and GEMMs of 8-bit activations. An image that the micro-kernel cannot read as it is
// goes through a copy first, which has the padding, whole quads of channels, and the form that it wants.
#include "runtime/cpu/gemm/conv_operands.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/short_sums.h"
#include "runtime/cpu/gemm/winograd.h"
#include "runtime/cpu/gemm/winograd_weights.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using format::ConvMethod;
using Sizes = ConvSizes<int64_t>;

// A task copies about this many quads.
constexpr int64_t kQuadsAtOnce = 4096;

// Signed activations, a picture's and dynamically quantized ones all lie around the middle of their range.
bool may_be_low(const format::Conv& conv) {
  return !conv.quantized()->is_signed() && conv.method() != ConvMethod::Stem &&
         present(present(conv.epilogue()).requantize()).corrections() == nullptr &&
         present(conv.blocking()).size_k() <= kMostLowRows;
}

class Int8ConvKernel final : public Kernel {
 public:
  Int8ConvKernel(const format::Conv& conv, Filter filter, const Signature& signature)
      : filter_(std::move(filter)),
        is_stem_(conv.method() == ConvMethod::Stem),
        channels_(conv.quantized()->channels()),
        groups_(filter_.weights.matrices),
        quads_(ceil_div(channels_, kQuad)),
        pixels_at_once_(ceil_div(kQuadsAtOnce, groups_ * quads_)),
        short_sums_(signature.instructions == InstructionSet::kAvx2
                        ? plan_short_sums(filter_.weights, tap_rows(), may_be_low(conv))
                        : std::nullopt),
        kernels_(find_int8_kernels(signature.instructions, conv.quantized()->is_signed(),
                                   short_sums_.has_value())),
        gemm_(conv.blocking(),
              {present(conv.epilogue()), signature,
               Epilogue::IntegerSums{groups_ * filter_.weights.columns, kernels_.shift}},
              kernels_.multiply),
        zeros_(quads_) {
    // A block of K must not end within a pair of quads, or within a short sum.
    expect(conv.blocking()->size_k() % kLongestShortSum == 0, "a block size is out of range");
    if (short_sums_) filter_.weights = short_sums_->weights;
    if (kernels_.pairs_quads) filter_.weights = filter_.weights.with_paired_quads(tap_rows());
  }

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    const Sizes sizes = read_sizes<ConvSizes>(parameters);
    Scratch scratch;
    if (!is_readable(sizes)) scratch.take<float>(sizes.images * padded(sizes).x.strides[0]);
    return scratch.used() + pool.threads() * std::max(gemm_.scratch_bytes(), gathered_bytes());
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes given = read_sizes<ConvSizes>(call.parameters);
    if (given.images * given.output_height * given.output_width == 0) return std::nullopt;
    const std::byte* bytes = call.buffers[0] + given.x.offset;
    const auto* image = reinterpret_cast<const float*>(bytes);
    Sizes sizes = given;
    Scratch scratch(call.scratch);
    if (is_readable(given)) {
      sizes.x.offset = 0;
      for (int64_t& stride : sizes.x.strides) stride /= kQuad;
    } else {
      sizes = padded(given);
      auto* copy = scratch.take<float>(sizes.images * sizes.x.strides[0]);
      copy_image({bytes, given, copy, sizes}, scratch, *call.pool);
      image = copy;
    }
    ConvOperands factors(filter_, is_stem_, sizes, image, zeros_.data());
    factors.spread = kernels_.spread;
    if (short_sums_) factors.short_sums = &*short_sums_;
    return gemm_.run(factors, call, scratch);
  }

 private:
  struct Copy {
    const std::byte* source;
    const Sizes& from;
    float* target;
    const Sizes& to;
  };

  int64_t tap_rows() const { return is_stem_ ? filter_.across.size() * quads_ : quads_; }

  bool is_readable(const Sizes& sizes) const {
    const std::array<int64_t, 4>& strides = sizes.x.strides;
    return kernels_.is_native && !is_stem_ && (channels_ | strides[0] | strides[1] | strides[2]) % kQuad == 0;
  }

  Sizes padded(const Sizes& sizes) const { return filter_.padded(sizes, groups_ * quads_ * kernels_.spread); }

  size_t gathered_bytes() const { return round_up(pixels_at_once_ * groups_ * quads_ * kQuad, 64); }

  void copy_image(const Copy& copy, const Scratch& scratch, ThreadPool& pool) const {
    const int64_t pixels = copy.to.images * copy.to.height * copy.to.width;
    pool.run(ceil_div(pixels, pixels_at_once_), [&](Tasks& tasks) {
      auto* gathered = scratch.share(tasks.thread(), gathered_bytes()).take<std::byte>(0);
      while (const auto task = tasks.next()) {
        const int64_t end = std::min(pixels, (*task + 1) * pixels_at_once_);
        for (int64_t pixel = *task * pixels_at_once_; pixel < end;) {
          pixel += copy_run(copy, pixel, end - pixel, gathered);
        }
      }
    });
  }

  // Copies pixels of one line that are all in the image or all in the padding, and gives their count.
  int64_t copy_run(const Copy& copy, int64_t pixel, int64_t most, std::byte* gathered) const {
    const Sizes& from = copy.from;
    const int64_t line = pixel / copy.to.width;
    const int64_t y = line % copy.to.height - from.top;
    const int64_t x = pixel % copy.to.width - from.left;
    const bool is_on_image = y >= 0 && y < from.height && x < from.width;
    int64_t count = std::min(most, copy.to.width - from.left - x);
    if (is_on_image) count = std::min(count, (x < 0 ? 0 : from.width) - x);
    const int64_t quads = count * groups_ * quads_;
    const std::byte* source = gathered;
    if (is_on_image && x >= 0) {
      source = gather(copy.source + line / copy.to.height * from.x.strides[0] + y * from.x.strides[1] +
                          x * from.x.strides[2],
                      from.x.strides[2], count, gathered);
    } else {
      std::fill_n(gathered, quads * kQuad, std::byte{0});
    }
    kernels_.prepare(source, quads, copy.target + pixel * copy.to.x.strides[2]);
    return count;
  }

  // The pixels as dense quads. What fills a quad up does not matter, as its weights are 0.
  const std::byte* gather(const std::byte* pixels, int64_t stride, int64_t count, std::byte* memory) const {
    const int64_t group_size = quads_ * kQuad;
    if (channels_ == group_size && stride == groups_ * group_size) return pixels;
    for (int64_t group = 0; group < groups_; ++group, pixels += channels_) {
      std::byte* to = memory + group * group_size;
      if (quads_ > 2) {
        copy_matrix(to, {groups_ * group_size, 1}, pixels, {stride, 1}, {count, channels_}, 1);
        continue;
      }
      for (int64_t i = 0; i < channels_; ++i)
        copy_matrix(to + i, {0, groups_ * group_size}, pixels + i, {0, stride}, {1, count}, 1);
    }
    return memory;
  }

  Filter filter_;
  bool is_stem_;
  int64_t channels_, groups_;
  int64_t quads_;  // In each group.
  int64_t pixels_at_once_;
  std::optional<ShortSums> short_sums_;
  Int8Kernels kernels_;
  Gemm gemm_;
  std::vector<float> zeros_;
};

}  // namespace

LoadedKernel load_int8_conv(const format::Conv& conv, const Signature& signature) {
  expect(conv.method() != ConvMethod::Depthwise, "the method of convolution is unknown");
  Filter filter(conv, signature);
  const int64_t channels = conv.quantized()->channels();
  const int64_t quads = filter.weights.size_k / filter.down.size() / filter.across.size();
  expect(quads * filter.down.size() * filter.across.size() == filter.weights.size_k &&
             channels > (quads - 1) * kQuad && channels <= quads * kQuad,
         "the weights do not fit the window");
  const int size = patch_size(conv.method());
  if (size > 0 && find_int16_kernel(signature.instructions) != nullptr &&
      is_exact_in_winograd(filter.weights, size))
    return load_winograd(conv, filter, signature);
  return std::make_unique<Int8ConvKernel>(conv, std::move(filter), signature);
}

}  // namespace castiron::cpu
