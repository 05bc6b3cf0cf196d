// A task takes some patches through both transforms and the GEMMs between them, all in its thread's cache.
#include <cmath>

#include "runtime/cpu/gemm/bands.h"
#include "runtime/cpu/gemm/conv_kernels.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/winograd.h"
#include "runtime/cpu/gemm/winograd_direct.h"
#include "runtime/cpu/gemm/winograd_weights.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

PackedWeights transformed_weights(const format::Conv& conv, const Filter& filter, int size) {
  expect(filter.down.size() == 3 && filter.across.size() == 3, "the weights do not fit the window");
  if (conv.quantized() != nullptr) return quads_to_winograd_points(filter.weights, size);
  return conv.transforms_weights() ? to_winograd_points(filter.weights.widened(), size)
                                   : filter.weights.widened();
}

DType image_dtype(const format::Conv& conv) {
  if (conv.quantized() == nullptr) return DType::kF32;
  return conv.quantized()->is_signed() ? DType::kI8 : DType::kU8;
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const format::Conv& conv, const Filter& filter, const Signature& signature)
      : dtype_(image_dtype(conv)),
        size_(patch_size(conv.method())),
        points_((size_ + 2) * (size_ + 2)),
        dilation_{filter.down.dilation(), filter.across.dilation()},
        weights_(transformed_weights(conv, filter, size_)),
        depth_(weights_.size_k / points_),
        channels_(is_float(dtype_) ? depth_ : conv.quantized()->channels()),
        blocking_(is_float(dtype_) ? present(conv.blocking())
                                   : format::Blocking(usual_patches(depth_), 64, 1)),
        epilogue_(
            present(conv.epilogue()), signature,
            is_float(dtype_) ? std::nullopt : std::optional(Epilogue::IntegerSums{weights_.columns, 0})),
        transforms_(find_winograd_transforms(size_, dtype_)),
        multiply_(is_float(dtype_) ? find_micro_kernel() : find_int16_kernel(signature.instructions)),
        zeros_(depth_) {
    expect(depth_ * points_ == weights_.size_k, "the weights do not fit the window");
  }

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& pool) const override {
    return pool.threads() * bytes_each();
  }

  std::optional<int> run(const Call& call) const override {
    const Image image(read_sizes<ConvSizes>(call.parameters), call.buffers[0], size_, dilation_);
    const BlockGrid grid(1, {image.sizes.images * image.patches.size(), weights_.columns}, blocking_,
                         2 * kBandRows, call.pool->threads());
    Failure failure;
    call.pool->run(grid.count(), [&](Tasks& tasks) {
      Scratch scratch = Scratch(call.scratch).share(tasks.thread(), bytes_each());
      const Memory memory(scratch, *this);
      Epilogue::Writer writer(epilogue_, call, scratch, failure);
      int64_t transformed = -1;
      while (const auto task = tasks.next()) {
        const Place place = grid.place(*task);
        const Extent extent = grid.extent(place);
        if (place.row != transformed) read_patches(image, place.row, extent.rows, memory);
        transformed = place.row;
        multiply(place.column, extent, grid.place(*task + 1).column, memory);
        write_patches(image, place, extent, memory, writer);
      }
    });
    return failure.message();
  }

 private:
  struct Corner {
    int64_t image, y, x;
  };

  // With a dilation, the pixels of a patch lie that far apart, and neighbouring patches interleave.
  struct Image {
    Image(const ConvSizes<int64_t>& sizes, std::byte* data, int64_t size, Extent dilation)
        : sizes(sizes),
          data(data),
          size(size),
          dilation(dilation),
          patches{count_patches(sizes.output_height, size, dilation.rows),
                  count_patches(sizes.output_width, size, dilation.columns)} {}

    Corner corner_of(int64_t patch) const {
      const auto start = [&](int64_t index, int64_t step) {
        return index / step * step * size + index % step;
      };
      return {patch / patches.size(), start(patch / patches.columns % patches.rows, dilation.rows),
              start(patch % patches.columns, dilation.columns)};
    }

    ConvSizes<int64_t> sizes;
    std::byte* data;
    int64_t size;
    Extent dilation, patches;
  };

  // Inputs and accumulators are [point][patch][channel]. An extra line keeps the points out of each other's
  // cache sets.
  struct Memory {
    Memory(Scratch& scratch, const WinogradKernel& kernel)
        : patch_stride(round_up(kernel.depth_, kPanelWidth)),
          input_stride(kernel.blocking_.rows * patch_stride + kPanelWidth),
          accumulator_stride(kernel.blocking_.rows * kernel.blocking_.columns + kPanelWidth),
          inputs(scratch.take<float>(kernel.points_ * input_stride)),
          accumulators(scratch.take<float>(kernel.points_ * accumulator_stride)),
          pixels(scratch.take<float>(kernel.size_ * kernel.size_ * kernel.blocking_.columns)) {}

    int64_t patch_stride, input_stride, accumulator_stride;
    float* inputs;
    float* accumulators;
    float* pixels;
  };

  size_t bytes_each() const { return measure<Memory>(*this) + epilogue_.scratch_bytes(); }

  // T is the type to which the pointers are cast.
  template <class T>
  std::array<const T*, 36> pixels_of(const Image& image, const Corner& corner) const {
    const ConvSizes<int64_t>& sizes = image.sizes;
    const auto width = static_cast<int64_t>(size_of(dtype_));
    std::array<const T*, 36> pixels{};
    const T** next = pixels.data();
    for (int64_t down = 0; down < size_ + 2; ++down) {
      const int64_t y = corner.y - sizes.top + down * dilation_.rows;
      const int64_t line = sizes.x.offset + corner.image * sizes.x.strides[0] + y * sizes.x.strides[1];
      for (int64_t across = 0; across < size_ + 2; ++across) {
        const int64_t x = corner.x - sizes.left + across * dilation_.columns;
        const bool inside = y >= 0 && y < sizes.height && x >= 0 && x < sizes.width;
        *next++ = inside ? reinterpret_cast<const T*>(image.data + (line + x * sizes.x.strides[2]) * width)
                         : reinterpret_cast<const T*>(zeros_.data());
      }
    }
    return pixels;
  }

  void read_patches(const Image& image, int64_t first, int64_t count, const Memory& memory) const {
    for (int64_t i = 0; i < count; ++i) {
      transforms_.to_points(pixels_of<std::byte>(image, image.corner_of(first + i)).data(), channels_,
                            memory.inputs + i * memory.patch_stride, memory.input_stride);
    }
  }

  // An input that is not finite reaches a corner of the patch in every filter, so the first one shows it.
  bool is_spoilt(const float* outputs, int64_t stride) const {
    const int64_t last_line = (size_ - 1) * size_;
    return !std::isfinite(outputs[0] + outputs[(size_ - 1) * stride] + outputs[last_line * stride] +
                          outputs[(last_line + size_ - 1) * stride]);
  }

  void multiply(int64_t column, Extent extent, int64_t next_column, const Memory& memory) const {
    const Panels weights = weights_.matrix(0);
    // Whole panels leave no lanes undefined for the transform.
    extent.columns = round_up(extent.columns, kPanelWidth);
    for (int64_t point = 0; point < points_; ++point) {
      const Panels next =
          point + 1 < points_ ? weights.from((point + 1) * depth_, column) : weights.from(0, next_column);
      multiply_matrices(multiply_, {memory.inputs + point * memory.input_stride, memory.patch_stride},
                        weights.from(point * depth_, column), next.data, depth_, extent,
                        memory.accumulators + point * memory.accumulator_stride, extent.columns);
    }
  }

  void write_patches(const Image& image, const Place& place, Extent extent, const Memory& memory,
                     Epilogue::Writer& writer) const {
    const ConvSizes<int64_t>& sizes = image.sizes;
    const int64_t stride = round_up(extent.columns, kPanelWidth);
    for (int64_t i = 0; i < extent.rows; ++i) {
      transforms_.to_pixels(memory.accumulators + i * stride, memory.accumulator_stride, extent.columns,
                            memory.pixels, stride);
      const Corner corner = image.corner_of(place.row + i);
      if (is_float(dtype_) && is_spoilt(memory.pixels, stride)) {
        convolve_directly(
            {size_, pixels_of<float>(image, corner), channels_, weights_.matrix(0).from(0, place.column)},
            memory.pixels, stride);
      }
      const float* pixels = memory.pixels;
      const int64_t bottom = std::min(sizes.output_height, corner.y + size_ * dilation_.rows);
      for (int64_t y = corner.y; y < bottom; y += dilation_.rows, pixels += size_ * stride) {
        const int64_t row = (corner.image * sizes.output_height + y) * sizes.output_width + corner.x;
        write_line({pixels, stride}, {0, row, place.column}, {sizes.output_width - corner.x, extent.columns},
                   writer);
      }
    }
  }

  // `room` reaches to the end of the image's line.
  void write_line(Matrix pixels, Place place, Extent room, Epilogue::Writer& writer) const {
    const Extent piece{dilation_.columns == 1 ? std::min<int64_t>(size_, room.rows) : 1, room.columns};
    // With no taps, a micro-kernel only finishes the accumulators that it is given.
    Band band{.weights = weights_.matrix(0), .partial = pixels};
    for (int64_t x = 0; x < std::min(room.rows, size_ * dilation_.columns);
         x += piece.rows * dilation_.columns) {
      if (is_float(dtype_)) {
        multiply_(band, writer.next({0, place.row + x, place.column}, piece), piece);
      } else {
        writer.requantize(band.partial, {0, place.row + x, place.column}, piece);
      }
      band.partial.data += pixels.stride;
    }
  }

  DType dtype_;
  int size_;
  int64_t points_;
  Extent dilation_;
  PackedWeights weights_;
  int64_t depth_;  // The rows of weights for each point.
  int64_t channels_;
  Blocking blocking_;
  Epilogue epilogue_;
  WinogradTransforms transforms_;
  MicroKernel multiply_;
  std::vector<float> zeros_;
};

}  // namespace

LoadedKernel load_winograd(const format::Conv& conv, const Filter& filter, const Signature& signature) {
  return std::make_unique<WinogradKernel>(conv, filter, signature);
}

}  // namespace castiron::cpu
