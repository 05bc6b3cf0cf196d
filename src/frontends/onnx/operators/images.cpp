// Resizing, warping and object detection.
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/detection.h"
#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/grids.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/regions.h"
#include "frontends/lowerings/resize.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/convolution.h"
#include "ir/infer.h"

namespace castiron::onnx {
namespace {

using Mapping = ResizeOptions::Mapping;
using ResizedAxes = std::vector<ResizedAxis>;

// Opset 11 has no way to omit an operand before the last, so an empty one stands for none.
bool is_given(const Call& call, int input) { return call.has(input) && product(call[input].shape()) != 0; }

// Element `index` of a vector. Looking through a Concat keeps the constants among computed scales constant.
Val element(Val vector, int64_t index) {
  if (!vector.node().is<op::Concat>()) return take(vector, 0, index);
  int part = 0;
  for (; vector.operand(part).dim(0).is_constant() && index >= vector.operand(part).dim(0).value(); ++part)
    index -= vector.operand(part).dim(0).value();
  return element(vector.operand(part), index);
}

ResizedAxes resized_axes(const Call& call) {
  ResizedAxes axes;
  for (const int64_t axis : call.integers("axes")) axes.push_back({normalize_axis(axis, call[0].rank())});
  if (!axes.empty()) return axes;
  for (const int axis : axis_range(0, call[0].rank())) axes.push_back({axis});
  return axes;
}

void apply_scales(Val x, Val scales, ResizedAxes& axes) {
  scales = expect_shape(cast(scales, DType::kF32), {std::ssize(axes)}, "the scales");
  for (int i = 0; i < count_of(axes); ++i) {
    axes[i].scale = element(scales, i);
    axes[i].size = scaled_extent(x.dim(axes[i].axis), axes[i].scale);
  }
}

void apply_sizes(const Call& call, ResizedAxes& axes) {
  const Shape sizes = call.dims(3, "the sizes");
  if (sizes.size() != axes.size()) fail_invalid("it has {} sizes for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i].size = sizes[i];
  const int policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || axes.empty()) return;
  // All axes take the least or the greatest of their ratios.
  Ratio common{axes[0].size, call[0].dim(axes[0].axis)};
  for (const ResizedAxis& axis : std::span(axes).subspan(1)) {
    const Ratio own{axis.size, call[0].dim(axis.axis)};
    const Dim is_smaller = is_less(own.output * common.input, common.output * own.input);
    const Dim wins = policy == 1 ? is_smaller : 1 - is_smaller;
    common = {max(wins * own.output, (1 - wins) * common.output),
              max(wins * own.input, (1 - wins) * common.input)};
  }
  for (ResizedAxis& axis : axes) {
    axis.ratio = common;
    axis.size =
        floor_div(2 * common.output * call[0].dim(axis.axis) + common.input, max(2 * common.input, 1));
  }
}

ResizeOptions::Filter filter_of(const Call& call) {
  if (call.text("mode", "") == "bilinear") return ResizeOptions::Filter::kLinear;
  return static_cast<ResizeOptions::Filter>(call.choice("mode", {"nearest", "linear", "cubic"}));
}

Val upsample(const Call& call) {
  ResizedAxes axes = resized_axes(call);
  std::vector<double> listed = call.reals("scales");
  if (call.has("height_scale")) listed = {1, 1, call.real("height_scale"), call.real("width_scale")};
  apply_scales(
      call[0],
      listed.empty() ? call[1] : call.builder().constant(tensor_of_doubles(listed, {std::ssize(listed)})),
      axes);
  return resize(call[0], axes, {filter_of(call), Mapping::kAsymmetric, ResizeOptions::Rounding::kByScale});
}

ResizeOptions resize_options(const Call& call) {
  const int mapping =
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const int rounding =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return {filter_of(call),
          static_cast<Mapping>(mapping),
          static_cast<ResizeOptions::Rounding>(rounding),
          call.real("cubic_coeff_a", -0.75),
          call.flag("exclude_outside"),
          call.flag("antialias"),
          call.real("extrapolation_value", 0)};
}

Val import_resize(const Call& call) {
  if (call.opset() < 11) return upsample(call);
  const ResizeOptions options = resize_options(call);
  ResizedAxes axes = resized_axes(call);
  if (is_given(call, 3)) {
    apply_sizes(call, axes);
  } else {
    apply_scales(call[0], call[2], axes);
  }
  if (options.mapping == Mapping::kCropAndResize) {
    const Val region = expect_shape(cast(call[1], DType::kF32), {2 * std::ssize(axes)}, "the region");
    for (int i = 0; i < count_of(axes); ++i) {
      axes[i].start = element(region, i);
      axes[i].end = element(region, count_of(axes) + i);
    }
  }
  return resize(call[0], axes, options);
}

Val import_grid_sample(const Call& call) {
  constexpr int kFilters = 3;
  const int mode = call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "trilinear", "bicubic"});
  const int filter = mode < kFilters ? mode : mode == 5 ? 2 : 0;
  const int padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample(call[0], call.tensor(1, call[0].rank()),
                     {static_cast<GridSampling::Filter>(filter), static_cast<GridSampling::Padding>(padding),
                      call.flag("align_corners")});
}

// Samples are laid out as [batch, offset group, channel, taps..., positions...].
Val deform_conv(const Call& call) {
  Builder& builder = call.builder();
  const Val x = call[0];
  const Val w = call.tensor(1, x.rank());
  const Shape kernel = extents(w, 2, w.rank());
  const std::vector<Sliding> axes = read_windows(call, kernel).axes;
  const int spatial = count_of(axes);
  const int rank = 3 + 2 * spatial;
  Shape positions;
  for (int i = 0; i < spatial; ++i)
    positions.push_back(window_count(axes[i].before + x.dim(2 + i) + axes[i].after, kernel[i], axes[i].stride,
                                     axes[i].dilation));
  const Dim sets = call.integer("offset_group", 1);
  const Shape front = joined({{x.dim(0), sets, 1}, kernel});
  const Val offsets = reshape(widened(call[2]), joined({front, {spatial}, positions}));
  std::vector<Taps> taps;
  for (int i = 0; i < spatial; ++i) {
    const Val regular =
        iota(builder, kernel[i], 3 + i, rank) * static_cast<double>(axes[i].dilation) +
        iota(builder, positions[i], 3 + spatial + i, rank) * static_cast<double>(axes[i].stride) -
        builder.dim_value(axes[i].before);
    taps.push_back(clamped(linear_taps(cast(regular, offsets.dtype()) + take(offsets, 3 + spatial, i)),
                           x.dim(2 + i), false));
  }
  const Val source = split_axis(x, 1, {sets, floor_div(x.dim(1), sets)});
  std::vector<Val> leading;
  for (const int axis : {0, 1, 2}) leading.push_back(iota(builder, source.dim(axis), axis, rank));
  Val columns = sample(source, leading, taps);
  if (call.has(4)) columns = columns * reshape(call[4], joined({front, positions}));
  const Dim groups = call.integer("group", 1);
  const Dim depth = w.dim(1) * product(kernel);
  const Val filters = reshape(w, {groups, floor_div(w.dim(0), groups), depth});
  const Val y = reshape(matmul(filters, reshape(columns, {x.dim(0), groups, depth, product(positions)})),
                        joined({{x.dim(0), w.dim(0)}, positions}));
  return call.has(3) ? y + along(call[3], 1, y.rank()) : y;
}

Val import_roi_align(const Call& call) {
  const bool half_pixel = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                            {"half_pixel", "output_half_pixel"}) == 0;
  const Val boxes = widened(call.tensor(1, 2)) * call.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  return roi_align(
      call.tensor(0, 4), boxes, call[2],
      {call.integer("output_height", 1), call.integer("output_width", 1), call.integer("sampling_ratio", 0),
       half_pixel ? 0.0 : 1.0, call.choice("mode", {"avg", "max"}) == 0 ? Fn::kAdd : Fn::kMax});
}

Val max_roi_pool(const Call& call) {
  const std::vector<Val> columns = split(widened(call.tensor(1, 2)), 1, {1, 4});
  const std::vector<int64_t> bins = call.integers("pooled_shape", 2, 1);
  return roi_max_pool(call.tensor(0, 4), columns[1] * call.real("spatial_scale", 1),
                      cast(columns[0], DType::kI64), bins[0], bins[1]);
}

Val import_non_max_suppression(const Call& call) {
  Val boxes = call.tensor(0, 3);
  if (call.flag("center_point_box")) {
    const std::vector<Val> parts = split(boxes, 2, {2, 2});
    boxes = concat({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, 2);
  }
  const auto or_zero = [&](int input) {
    return is_given(call, input) ? call.scalar(input) : scalar_like(boxes, 0);
  };
  return non_max_suppression(boxes, call.tensor(1, 3), or_zero(2), or_zero(3),
                             is_given(call, 4) ? call.scalar(4) : Val());
}

}  // namespace

Operators image_operators() {
  return {
      {"AffineGrid",
       [](const Call& c) { return affine_grid(c[0], c.dims(1, "the size"), c.flag("align_corners")); }},
      {"DeformConv", deform_conv},
      {"GridSample", import_grid_sample},
      {"MaxRoiPool", max_roi_pool},
      {"NonMaxSuppression", import_non_max_suppression},
      {"Resize", import_resize},
      {"RoiAlign", import_roi_align},
      {"Upsample", upsample},
  };
}

}  // namespace castiron::onnx
