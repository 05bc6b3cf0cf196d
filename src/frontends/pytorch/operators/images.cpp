// Resizing, warping and object detection.
#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/detection.h"
#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/grids.h"
#include "frontends/lowerings/regions.h"
#include "frontends/lowerings/resize.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

struct Enlargement {
  int axis;
  Dim size;
  /// 0 if it is the quotient of the sizes.
  double scale;
};

std::vector<Enlargement> read_enlargements(const Call& call) {
  const Val x = call.self();
  const int spatial = x.rank() - 2;
  const Shape sizes = call.dims("output_size");
  const std::vector<Item>& factors = call.item("scale_factors").items;
  if (spatial < 1 || spatial > 3 || count_of(sizes) + count_of(factors) != spatial ||
      (!sizes.empty() && !factors.empty()))
    fail_invalid("it needs a size or a scale for each spatial axis of {}", to_string(x.shape()));
  std::vector<Enlargement> all;
  for (int i = 0; i < spatial; ++i) {
    if (factors.empty()) {
      const std::string name = spatial == 1 ? "scales" : fmt::format("scales_{}", "dhw"[3 - spatial + i]);
      all.push_back({2 + i, sizes[i], call.real(name, 0)});
      continue;
    }
    if (factors[i].computed) fail_unsupported("its scale is known only at run time; give it a size");
    const double scale = factors[i].real;
    const Val size = map(Fn::kFloor, call.builder().dim_value(x.dim(2 + i), DType::kF64) * scale);
    const Dim whole = call.builder().read_dims(cast_keeping_formulas(size, DType::kI64),
                                               {.name = "the scaled size", .opt = x.dim(2 + i).opt()})[0];
    all.push_back({2 + i, whole, scale});
  }
  return all;
}

// PyTorch finds the source in float32, which may differ from the exact one.
template <bool kFromCentres>
Val nearest(const Call& call) {
  Builder& builder = call.builder();
  Val x = call.self();
  for (const auto& [axis, size, scale] : read_enlargements(call)) {
    const Dim extent = x.dim(axis);
    const Dim factor = floor_div(size, extent);
    if (factor.is_constant() && factor * extent == size &&
        (scale == 0 || scale == static_cast<double>(factor.value()))) {
      x = repeat_each(x, axis, factor);
      continue;
    }
    const Val step = scale > 0
                         ? builder.scalar(1 / scale, DType::kF32)
                         : builder.dim_value(extent, DType::kF32) / builder.dim_value(size, DType::kF32);
    const Val places = (cast(iota(builder, size), DType::kF32) + (kFromCentres ? 0.5 : 0)) * step;
    x = gather(x, {minimum(cast(places, DType::kI64), builder.dim_value(extent - 1))}, axis, false);
  }
  return x;
}

template <ResizeOptions::Filter kFilter, bool kAntialias = false>
Val filtered(const Call& call) {
  const bool corners = call.flag("align_corners");
  if (kAntialias && corners) fail_unsupported("antialias with align_corners is not supported");
  std::vector<ResizedAxis> axes;
  for (const auto& [axis, size, scale] : read_enlargements(call))
    axes.push_back({axis, size, scale > 0 && !corners ? call.builder().scalar(scale, DType::kF32) : Val()});
  // An axis that keeps its size is copied, whatever its scale.
  std::erase_if(axes, [&](const ResizedAxis& each) {
    return kFilter == ResizeOptions::Filter::kLinear && each.size == call.self().dim(each.axis);
  });
  return resize(
      call.x(), axes,
      {.filter = kFilter,
       .mapping = corners ? ResizeOptions::Mapping::kAlignCorners : ResizeOptions::Mapping::kHalfPixel,
       .sharpness = kAntialias ? -0.5 : -0.75,
       .exclude_outside = kAntialias,
       .antialias = kAntialias});
}

Val import_grid_sample(const Call& call) {
  const int64_t filter = call.integer("interpolation_mode");
  const int64_t padding = call.integer("padding_mode");
  if (std::min(filter, padding) < 0 || std::max(filter, padding) > 2)
    fail_invalid("its modes must be 0, 1 or 2");
  return grid_sample(call.x(), call.value("grid"),
                     {static_cast<GridSampling::Filter>(filter), static_cast<GridSampling::Padding>(padding),
                      call.flag("align_corners")});
}

Val suppress(const Call& call) {
  Builder& builder = call.builder();
  const Val scores = cast(call["scores"], DType::kF32);
  const Val rows =
      non_max_suppression(unsqueeze(cast(call.self(), DType::kF32), 0), replace_axes(scores, 0, 0, {1, 1}),
                          builder.dim_value(scores.dim(0)), cast(call["iou_threshold"], DType::kF32), {});
  return take(rows, 1, 2);
}

Val import_roi_align(const Call& call) {
  const bool is_aligned = call.flag("aligned");
  const std::vector<Val> columns = split(call.value("rois"), normalize_axis(1, call["rois"].rank()), {1, 4});
  return roi_align(call.x(), columns[1] * call.real("spatial_scale") - (is_aligned ? 0.5 : 0),
                   cast(flatten(columns[0]), DType::kI64),
                   {call.integer("pooled_height"), call.integer("pooled_width"),
                    std::max<int64_t>(call.integer("sampling_ratio"), 0), is_aligned ? 0.0 : 1.0});
}

}  // namespace

Operators image_operators() {
  using enum ResizeOptions::Filter;
  return {
      {"_upsample_bicubic2d_aa", filtered<kCubic, true>},
      {"_upsample_bilinear2d_aa", filtered<kLinear, true>},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", nearest<true>},
      {"affine_grid_generator",
       [](const Call& c) { return affine_grid(c.x(), c.dims("size"), c.flag("align_corners")); }},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", import_grid_sample},
      {"torchvision.nms", suppress},
      {"torchvision.roi_align", import_roi_align},
      {"upsample_bicubic2d", filtered<kCubic>},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", filtered<kLinear>},
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", nearest<false>},
  };
}

}  // namespace castiron::pytorch
