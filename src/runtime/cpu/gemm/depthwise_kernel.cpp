// A task is some lines of the result, by some of its channels.
#include "runtime/cpu/gemm/conv_kernels.h"
#include "runtime/cpu/gemm/depthwise.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using Sizes = ConvSizes<int64_t>;

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const format::Conv& conv, const Signature& signature)
      : filter_(conv, signature),
        blocking_(present(conv.blocking())),
        epilogue_(present(conv.epilogue()), signature),
        slider_(
            find_slider(filter_.across.dilation() == 1 ? filter_.across.size() : 1, filter_.across.stride())),
        lines_(filter_.weights.size_k / slider_.taps),
        zeros_(blocking_.columns) {
    filter_.weights = filter_.weights.widened();
    expect(filter_.weights.size_k == filter_.down.size() * filter_.across.size() &&
               kSlideLength * blocking_.columns <= kTileCapacity,
           "the weights do not fit the window");
  }

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& pool) const override {
    return pool.threads() * bytes_each();
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes sizes = read_sizes<ConvSizes>(call.parameters);
    const BlockGrid grid(1, {sizes.images * sizes.output_height, filter_.weights.columns}, blocking_,
                         kBandRows, call.pool->threads());
    Failure failure;
    call.pool->run(grid.count(), [&](Tasks& tasks) {
      Scratch scratch = Scratch(call.scratch).share(tasks.thread(), bytes_each());
      const auto** pixels = scratch.take<const float*>(lines_ * slider_.span());
      Epilogue::Writer writer(epilogue_, call, scratch, failure);
      while (const auto task = tasks.next()) {
        const Place place = grid.place(*task);
        const Extent extent = grid.extent(place);
        for (int64_t line = place.row; line < place.row + extent.rows; ++line) {
          run_line(sizes, call.buffers[0], {0, line, place.column}, extent.columns, pixels, writer);
        }
      }
    });
    return failure.message();
  }

 private:
  size_t bytes_each() const {
    Scratch scratch;
    scratch.take<const float*>(lines_ * slider_.span());
    return scratch.used() + epilogue_.scratch_bytes();
  }

  void run_line(const Sizes& sizes, std::byte* input, const Place& line, int64_t channels,
                const float** pixels, Epilogue::Writer& writer) const {
    const float* image =
        matrix_at<const float>(input, sizes.x, line.row / sizes.output_height, 0) + line.column;
    const int64_t top = line.row % sizes.output_height * filter_.down.stride() - sizes.top;
    const Panels weights = filter_.weights.matrix(0).from(0, line.column);
    for (int64_t x = 0; x < sizes.output_width; x += kSlideLength) {
      find_pixels(sizes, image, top, x * filter_.across.stride() - sizes.left, pixels);
      const Extent extent{std::min(kSlideLength, sizes.output_width - x), channels};
      slider_.run(pixels, lines_, weights,
                  writer.next({0, line.row * sizes.output_width + x, line.column}, extent), extent);
    }
  }

  void find_pixels(const Sizes& sizes, const float* image, int64_t top, int64_t left,
                   const float** pixels) const {
    const int64_t step = slider_.taps == 1 ? filter_.across.stride() : 1;
    const int64_t span = slider_.span();
    const int64_t pixel_stride = sizes.x.strides[2];
    const float* zeros = zeros_.data();
    for (int64_t i = 0; i < filter_.down.size(); ++i) {
      const int64_t y = top + i * filter_.down.dilation();
      const uint64_t width = y >= 0 && y < sizes.height ? sizes.width : 0;
      const float* line = image + y * sizes.x.strides[1];
      for (int64_t tap = 0; tap < filter_.across.size(); tap += slider_.taps) {
        int64_t x = left + tap * filter_.across.dilation();
        for (const float** end = pixels + span; pixels < end; x += step) {
          *pixels++ = static_cast<uint64_t>(x) < width ? line + x * pixel_stride : zeros;
        }
      }
    }
  }

  Filter filter_;
  Blocking blocking_;
  Epilogue epilogue_;
  Slider slider_;
  int64_t lines_;
  std::vector<float> zeros_;
};

}  // namespace

LoadedKernel load_depthwise(const format::Conv& conv, const Signature& signature) {
  return std::make_unique<DepthwiseKernel>(conv, signature);
}

}  // namespace castiron::cpu
