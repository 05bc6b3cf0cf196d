#include "targets/cuda/gemm/tma_loaders.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"

namespace castiron::cuda {
namespace {

// Whether the rows of A are windows of an image, rather than those of a plain matrix. A 1x1 convolution of
// evenly spaced pixels is a plain GEMM.
bool needs_im2col(const Gemm& gemm) {
  if (gemm.conv == nullptr || gemm.is_volume()) return gemm.is_volume();
  const op::Conv& conv = gemm.conv->attributes;
  const View& x = gemm.a;
  Dim next = x.strides[2];
  for (int axis = 2; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (next == 0) next = x.strides[axis];
    if (x.strides[axis] != next) return true;
    next = next * x.shape[axis];
  }
  return gemm.block || gemm.taps() != 1 || conv.strides != std::vector<int64_t>{1, 1} ||
         conv.before != Shape{0, 0} || conv.after != Shape{0, 0};
}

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
  const std::string matrices = print_mapped_matrices(source, view, box_rows, wgmma_tile_k(gemm));
  return fmt::format("BatchLoader<Config>{{{}, {}}}", matrices,
                     as_ints(source, {view.shape[1], is_less(gemm.k, 1) * wgmma_tile_k(gemm)}));
}

std::string print_own_a(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config) {
  const View& a = gemm.a;
  if (!gemm.packs_weights()) return print_batch(source, gemm, a, config.tile_m());
  const auto map_of = [&](const Shape& extents, const Shape& strides) {
    const TensorMap map =
        swizzled_map(gemm.types.a, a.offset, extents, strides, {wgmma_tile_k(gemm), config.tile_m()});
    return config.split ? unrounded(map) : map;
  };
  if (!needs_im2col(gemm)) {
    const int row_axis = a.shape[2] != 1 ? 2 : a.shape[1] != 1 ? 1 : 0;
    return fmt::format("MatrixLoader<Config>{{{}}}",
                       source.tensor_map(a.operand, map_of({a.shape[3], gemm.m}, {1, a.strides[row_axis]})));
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
               y.dilation, x.dilation, x.taps, wgmma_channel_steps(gemm), block.filters, block.channels});
  if (gemm.is_volume())
    sizes += as_ints(source,
                     {gemm.depth().output_extent, axes[2].stride, axes[2].before, axes[2].dilation, y.taps});
  return fmt::format("Im2colLoader<Config>{{{}, {}}}", source.tensor_map(a.operand, map), sizes);
}

}  // namespace

bool has_wgmma_operands(const Gemm& gemm) {
  if (!gemm.target.generation().has_wgmma || !gemm.can_use_tensor_cores() || gemm.k == 0 || gemm.n == 0)
    return false;
  if (!gemm.packs_weights())
    return can_map(gemm.a, gemm.types.a, 2) && can_map(rows_of_b(gemm), gemm.types.b, 2) &&
           (gemm.b_is_k_major() || gemm.element_bytes() == 2);
  View planes = gemm.a;
  planes.shape[0] = gemm.depth().extent;
  planes.strides[0] = gemm.depth().x_stride;
  return gemm.k.is_constant() && can_map(gemm.a, gemm.types.a) && can_map(planes, gemm.types.a);
}

bool has_wgmma_loaders(const Gemm& gemm) {
  // Summed convolutions share one Config.
  if (gemm.region.summed && (gemm.conv->attributes.groups != 1 || gemm.is_volume() || gemm.has_added_zeros()))
    return false;
  if (gemm.addend() && !has_wgmma_loaders(*gemm.addend())) return false;
  return has_wgmma_operands(gemm) && (!needs_im2col(gemm) || fits_tma_im2col(gemm));
}

KernelConfig loader_config(const Gemm& gemm, const WgmmaConfig& config) {
  return KernelConfig()
      .number("kTileK", wgmma_tile_k(gemm))
      .number("kRowBytes", wgmma_row_bytes(gemm))
      .flag("kMulticast", config.multicast)
      .flag("kGrouped", gemm.block.has_value())
      .flag("kVolume", gemm.is_volume())
      .flag("kBIsKMajor", gemm.b_is_k_major());
}

WeightLayout wgmma_layout(const Gemm& gemm, const WgmmaConfig& config) {
  return {WeightLayout::Kind::kSwizzled,
          gemm.packs_weights() ? std::gcd(config.tile_n / 4, widest_run(gemm)) : kNativeRun,
          wgmma_row_bytes(gemm)};
}

std::string print_a_loader(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config) {
  std::string own = print_own_a(source, gemm, config);
  if (!gemm.addend()) return own;
  const std::string addend = print_own_a(source, *gemm.addend(), config);
  return fmt::format("summed_loader({}, {}, {})", own, addend,
                     source.size(gemm.taps() * wgmma_channel_steps(gemm)));
}

std::string print_b_loader(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config) {
  if (!gemm.packs_weights())
    return print_batch(source, gemm, rows_of_b(gemm),
                       gemm.b_is_k_major() ? config.tile_n : wgmma_tile_k(gemm));
  return fmt::format("PackedWeightLoader<Config>{{{}}}",
                     source.constant(packed_weights(gemm, wgmma_layout(gemm, config))));
}

}  // namespace castiron::cuda
