// Gives oneDNN bands of lines and blocks of filters on Castiron's threads, and finishes each with the
// epilogue.
#include <algorithm>

#include "base/dtype.h"
#include "runtime/cpu/gemm/conv_kernels.h"
#include "runtime/cpu/gemm/onednn.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using Sizes = ConvSizes<int64_t>;

Tensor checked_weights(const format::OneDnn& conv, const Signature& signature) {
  const DType dtype = checked_dtype(conv.dtype());
  const format::Window& down = present(conv.down());
  const format::Window& across = present(conv.across());
  const Blocking blocking(present(conv.blocking()));
  expect((dtype == DType::kF32 || dtype == DType::kBF16) &&
             std::min({down.size(), down.stride(), down.dilation(), across.size(), across.stride(),
                       across.dilation(), conv.channels(), conv.filters()}) > 0,
         "a window is empty");
  Tensor weights(dtype,
                 {(conv.filters() - 1) / blocking.columns + 1, blocking.columns, down.size(), across.size(),
                  conv.channels()},
                 const_cast<std::byte*>(signature.constants[1].data()));
  expect(weights.byte_size() == signature.constants[1].size(), "the weights have the wrong size");
  return weights;
}

class OneDnnKernel final : public Kernel {
 public:
  OneDnnKernel(const format::OneDnn& conv, const Signature& signature, const Tensor& weights)
      : spec_(conv),
        blocking_(*conv.blocking()),
        dtype_(weights.dtype()),
        pixel_bytes_(conv.channels() * static_cast<int64_t>(size_of(dtype_))),
        library_(weights, *conv.down(), *conv.across()),
        epilogue_(present(conv.epilogue()), signature) {}

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    const Sizes sizes = read_sizes<ConvSizes>(parameters);
    if (is_empty(sizes)) return 0;
    const Division division = divide(sizes);
    return round_up(sizes.images * division.padded.size() * pixel_bytes_, 64) +
           pool.threads() * division.thread_bytes;
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes sizes = read_sizes<ConvSizes>(call.parameters);
    if (is_empty(sizes)) return std::nullopt;
    const Division division = divide(sizes);
    Scratch shared(call.scratch);
    auto* image = shared.take<std::byte>(sizes.images * division.padded.size() * pixel_bytes_);
    if (dtype_ == DType::kF32) {
      pad(call, sizes, division.padded, reinterpret_cast<float*>(image));
    } else {
      pad(call, sizes, division.padded, reinterpret_cast<BFloat16*>(image));
    }
    const int64_t bands = ceil_div(sizes.output_height, division.lines);
    const int64_t blocks = ceil_div(spec_.filters(), blocking_.columns);
    Failure failure;
    std::atomic<bool> has_failed = false;
    call.pool->run(sizes.images * bands * blocks, [&](Tasks& tasks) {
      Scratch scratch = shared.share(tasks.thread(), division.thread_bytes);
      auto* accumulators = scratch.take<float>(division.lines * sizes.output_width * blocking_.columns);
      auto* own = scratch.take<std::byte>(division.library_bytes);
      Epilogue::Writer writer(epilogue_, call, scratch, failure);
      while (const auto task = tasks.next()) {
        const int64_t number = *task / blocks / bands;
        const int64_t line = *task / blocks % bands * division.lines;
        const int64_t lines = std::min(division.lines, sizes.output_height - line);
        const int64_t first =
            (number * division.padded.rows + line * spec_.down()->stride()) * division.padded.columns;
        if (!OneDnnConv::run(lines == division.lines ? *division.whole : *division.last,
                             image + first * pixel_bytes_, *task % blocks, accumulators, own))
          has_failed = true;
        finish(writer, accumulators,
               {0, (number * sizes.output_height + line) * sizes.output_width,
                *task % blocks * blocking_.columns},
               lines * sizes.output_width);
      }
    });
    if (has_failed) fail_unsupported("oneDNN failed to run a convolution; build the plan without --tactics");
    return failure.message();
  }

 private:
  struct Division {
    Extent padded;
    int64_t lines = 0;  // Of the result, in each band but the last.
    std::shared_ptr<const OneDnnConv::Primitive> whole, last;
    int64_t library_bytes = 0, thread_bytes = 0;
  };

  static bool is_empty(const Sizes& sizes) {
    return sizes.images * sizes.output_height * sizes.output_width == 0;
  }

  Division divide(const Sizes& sizes) const {
    const int64_t bands =
        ceil_div(sizes.output_height, std::max<int64_t>(blocking_.rows / sizes.output_width, 1));
    Division result{
        {covered(*spec_.down(), sizes.output_height), covered(*spec_.across(), sizes.output_width)},
        ceil_div(sizes.output_height, bands)};
    const auto for_lines = [&](int64_t lines) {
      return library_.primitive({covered(*spec_.down(), lines), result.padded.columns});
    };
    result.whole = for_lines(result.lines);
    result.last = for_lines((sizes.output_height - 1) % result.lines + 1);
    result.library_bytes =
        round_up(static_cast<int64_t>(std::max(result.whole->scratch_bytes, result.last->scratch_bytes)), 64);
    result.thread_bytes = result.lines * sizes.output_width * blocking_.columns * int64_t{sizeof(float)} +
                          result.library_bytes + static_cast<int64_t>(epilogue_.scratch_bytes());
    return result;
  }

  template <class T>
  void pad(const Call& call, const Sizes& sizes, Extent padded, T* copy) const {
    const int64_t channels = spec_.channels();
    call.pool->run(sizes.images * padded.rows, [&](Tasks& tasks) {
      while (const auto line = tasks.next()) {
        const int64_t y = *line % padded.rows - sizes.top;
        for (int64_t column = 0; column < padded.columns; ++column) {
          T* pixel = copy + (*line * padded.columns + column) * channels;
          const int64_t x = column - sizes.left;
          if (y < 0 || y >= sizes.height || x < 0 || x >= sizes.width) {
            std::fill_n(pixel, channels, T());
            continue;
          }
          const float* from = matrix_at<const float>(call.buffers[0], sizes.x, *line / padded.rows, y) +
                              x * sizes.x.strides[2];
          std::transform(from, from + channels, pixel, [](float value) { return T(value); });
        }
      }
    });
  }

  // With no taps, a micro-kernel only finishes the accumulators so far.
  void finish(Epilogue::Writer& writer, const float* accumulators, const Place& place, int64_t rows) const {
    for (int64_t row = 0; row < rows; row += kBandRows) {
      const Extent piece{std::min(kBandRows, rows - row),
                         std::min(blocking_.columns, spec_.filters() - place.column)};
      micro_kernel_({.partial = {accumulators + row * blocking_.columns, blocking_.columns}},
                    writer.next({0, place.row + row, place.column}, piece), piece);
    }
  }

  const format::OneDnn& spec_;
  Blocking blocking_;
  DType dtype_;
  int64_t pixel_bytes_;
  OneDnnConv library_;
  Epilogue epilogue_;
  MicroKernel micro_kernel_ = find_micro_kernel();
};

}  // namespace

LoadedKernel load(const format::OneDnn& conv, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<ConvSizes>);
  return std::make_unique<OneDnnKernel>(conv, signature, checked_weights(conv, signature));
}

}  // namespace castiron::cpu
