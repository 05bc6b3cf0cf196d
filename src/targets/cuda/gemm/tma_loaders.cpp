#include "targets/cuda/gemm/tma_loaders.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/operands.h"

namespace castiron::cuda {
namespace {

// One spatial axis of a convolution.
struct WindowAxis {
  Dim extent, x_stride, before, after;
  int64_t taps, stride, dilation;

  int64_t reach() const { return (taps - 1) * dilation; }
  /// How far the last window's first pixel lies from the image's last pixel.
  int64_t upper_corner() const { return after.value() - reach(); }
};

// Fastest first.
std::vector<WindowAxis> window_axes(const Gemm& gemm) {
  const op::Conv& conv = gemm.conv->attributes;
  std::vector<WindowAxis> axes;
  for (const int axis : {1, 0}) {
    axes.push_back({gemm.a.shape[axis + 1], gemm.a.strides[axis + 1], conv.before[axis], conv.after[axis],
                    axis == 0 ? gemm.kernel_height() : gemm.b.shape[2].value(), conv.strides[axis],
                    conv.dilations[axis]});
  }
  if (const ConvDepth depth = gemm.depth(); gemm.is_volume())
    axes.push_back(
        {depth.extent, depth.x_stride, depth.before, depth.after, depth.taps, depth.stride, depth.dilation});
  return axes;
}

// The limits are those of cuTensorMapEncodeIm2col for a tensor of rank 4 or 5.
bool fits_tma_im2col(const Gemm& gemm) {
  constexpr int64_t kLargestStride = 8;
  const int64_t largest_corner = gemm.is_volume() ? 15 : 127;
  return std::ranges::all_of(window_axes(gemm), [&](const WindowAxis& axis) {
    return axis.before.is_constant() && axis.after.is_constant() && axis.before.value() <= largest_corner &&
           std::abs(axis.upper_corner()) <= largest_corner && axis.stride <= kLargestStride &&
           axis.reach() <= 2 * largest_corner + 1;
  });
}

// B with its contiguous axis last.
View rows_of_b(const Gemm& gemm) {
  View b = gemm.b;
  if (!gemm.b_is_k_major()) return b;
  std::swap(b.shape[2], b.shape[3]);
  std::swap(b.strides[2], b.strides[3]);
  for (int& axis : b.broadcast_axes) axis = axis < 2 ? axis : 5 - axis;
  return b;
}

std::string print_batch(KernelSource& source, const Gemm& gemm, const View& view, int box_rows) {
  const std::string matrices = print_mapped_matrices(source, view, box_rows, tma_tile_k(gemm));
  return fmt::format("BatchLoader<Config>{{{}, {}}}", matrices,
                     as_ints(source, {view.shape[1], is_less(gemm.k, 1) * tma_tile_k(gemm)}));
}

std::string print_own_a(KernelSource& source, const Gemm& gemm, const TmaTile& tile) {
  const View& a = gemm.a;
  if (!gemm.packs_weights()) return print_batch(source, gemm, a, tile.m);
  const auto map_of = [&](const Shape& extents, const Shape& strides) {
    const TensorMap map = swizzled_map(gemm.types.a, a.offset, extents, strides, {tma_tile_k(gemm), tile.m});
    return gemm.splits_operands() ? unrounded(map) : map;
  };
  if (!needs_im2col(gemm)) {
    return fmt::format(
        "MatrixLoader<Config>{{{}}}",
        source.tensor_map(a.operand, map_of({a.shape[3], gemm.m}, {1, a.strides[row_axis_of(gemm)]})));
  }
  const std::vector<WindowAxis> axes = window_axes(gemm);
  Shape extents{a.shape[3]};
  Shape strides{1};
  for (const WindowAxis& axis : axes) {
    extents.push_back(axis.extent);
    strides.push_back(axis.x_stride);
  }
  extents.push_back(a.shape[0]);
  strides.push_back(a.strides[0]);
  TensorMap map = map_of(extents, strides);
  for (size_t i = 0; i < axes.size(); ++i) {
    map.element_strides[i + 1] = static_cast<int>(axes[i].stride);
    map.lower_corner.push_back(static_cast<int>(-axes[i].before.value()));
    map.upper_corner.push_back(static_cast<int>(axes[i].upper_corner()));
  }
  const WindowAxis& x = axes[0];
  const WindowAxis& y = axes[1];
  const GroupBlock block = gemm.block.value_or(GroupBlock());
  std::string sizes = as_ints(
      source, {gemm.conv->output_height, gemm.conv->output_width, y.stride, x.stride, y.before, x.before,
               y.dilation, x.dilation, x.taps, tma_channel_steps(gemm), block.filters, block.channels});
  if (gemm.is_volume())
    sizes += as_ints(source,
                     {gemm.depth().output_extent, axes[2].stride, axes[2].before, axes[2].dilation, y.taps});
  return fmt::format("Im2colLoader<Config>{{{}, {}}}", source.tensor_map(a.operand, map), sizes);
}

}  // namespace

bool has_tma_operands(const Gemm& gemm) {
  if (!gemm.target.generation().has_tma || !gemm.can_use_tensor_cores() || gemm.k == 0 || gemm.n == 0)
    return false;
  if (!gemm.packs_weights())
    return can_map(gemm.a, gemm.types.a, 2) && can_map(rows_of_b(gemm), gemm.types.b, 2) &&
           (gemm.b_is_k_major() || gemm.element_bytes() == 2);
  View planes = gemm.a;
  planes.shape[0] = gemm.depth().extent;
  planes.strides[0] = gemm.depth().x_stride;
  return gemm.k.is_constant() && can_map(gemm.a, gemm.types.a) && can_map(planes, gemm.types.a);
}

bool has_tma_loaders(const Gemm& gemm) {
  if (gemm.addend() && (!gemm.can_sum() || !has_tma_loaders(*gemm.addend()))) return false;
  return has_tma_operands(gemm) && (!needs_im2col(gemm) || fits_tma_im2col(gemm));
}

// Short rows where long ones would be half padding.
int tma_row_bytes(const Gemm& gemm) {
  return gemm.channels().range().max * gemm.element_bytes() <= 64 && gemm.b_is_k_major() &&
                 !gemm.region.summed
             ? 64
             : 128;
}

int tma_tile_k(const Gemm& gemm) { return tma_row_bytes(gemm) / gemm.element_bytes(); }

Dim tma_channel_steps(const Gemm& gemm) { return max(ceil_div(gemm.channels(), tma_tile_k(gemm)), 1); }

Dim tma_k_steps(const Gemm& gemm) {
  return gemm.taps() * tma_channel_steps(gemm) + (gemm.addend() ? tma_k_steps(*gemm.addend()) : 0);
}

KernelConfig loader_config(const Gemm& gemm, int row_bytes, bool multicast) {
  return KernelConfig()
      .number("kTileK", row_bytes / gemm.element_bytes())
      .number("kRowBytes", row_bytes)
      .flag("kMulticast", multicast)
      .flag("kGrouped", gemm.block.has_value())
      .flag("kVolume", gemm.is_volume())
      .flag("kBIsKMajor", gemm.b_is_k_major());
}

WeightLayout tma_layout(const Gemm& gemm, const TmaTile& tile) {
  return {WeightLayout::Kind::kSwizzled, tile.run, tma_row_bytes(gemm)};
}

std::string print_a_loader(KernelSource& source, const Gemm& gemm, const TmaTile& tile) {
  std::string own = print_own_a(source, gemm, tile);
  if (!gemm.addend()) return own;
  const std::string addend = print_own_a(source, *gemm.addend(), tile);
  return fmt::format("summed_loader({}, {}, {})", own, addend,
                     source.size(gemm.taps() * tma_channel_steps(gemm)));
}

std::string print_b_loader(KernelSource& source, const Gemm& gemm, const TmaTile& tile) {
  if (!gemm.packs_weights())
    return print_batch(source, gemm, rows_of_b(gemm), gemm.b_is_k_major() ? tile.n : tma_tile_k(gemm));
  return fmt::format("PackedWeightLoader<Config>{{{}}}", print_weights(source, gemm, tma_layout(gemm, tile)));
}

}  // namespace castiron::cuda
