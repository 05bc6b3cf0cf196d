#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/transposed_convolution.h"
#include "frontends/lowerings/windows.h"
#include "frontends/pytorch/operators.h"
#include "ir/infer.h"

namespace castiron::pytorch {
namespace {

// An image may come without a batch.
template <class Layer>
Val in_batch(Val x, int spatial, Layer layer) {
  return x.rank() == spatial + 1 ? squeeze(layer(unsqueeze(x, 0)), 0) : layer(x);
}

// `strides` are those that apply if the call has none.
Windows read_windows(const Call& call, const std::vector<int64_t>& kernel, std::vector<int64_t> strides) {
  const int spatial = count_of(kernel);
  if (!call.dims("stride").empty()) strides = call.integers("stride", spatial, 1);
  const std::vector<int64_t> dilations = call.integers("dilation", spatial, 1);
  Windows windows{.padding = call.flag("ceil_mode") ? Padding::kCeil : Padding::kGiven};
  Shape pads(spatial, 0);
  if (call.item("padding").kind == Item::Kind::kText) {
    if (call.choice("padding", {"valid", "same"}) == 1) windows.padding = Padding::kSameUpper;
  } else {
    pads = call.dims("padding").size() == kernel.size() ? call.dims("padding")
                                                        : to_shape(call.integers("padding", spatial, 0));
  }
  for (int i = 0; i < spatial; ++i)
    windows.axes.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[i]});
  return windows;
}

Val convolution(const Call& call, bool is_transposed) {
  const Val w = call.value("weight");
  const std::vector<int64_t> kernel = kernel_extents(w);
  const int spatial = count_of(kernel);
  const Windows windows = read_windows(call, kernel, std::vector<int64_t>(spatial, 1));
  const std::vector<int64_t> extra = call.integers("output_padding", spatial, 0);
  const int64_t groups = call.integer("groups", 1);
  return in_batch(call.x(), spatial, [&](Val x) {
    const Val y = is_transposed ? convolve_transposed(x, w, windows.axes,
                                                      transposed_extents(x, windows.axes, extra), groups)
                                : convolve(x, w, windows, groups);
    return call.has("bias") ? y + along(call.value("bias"), 1, y.rank()) : y;
  });
}

Windows pool_windows(const Call& call, int spatial) {
  const std::vector<int64_t> kernel = call.integers("kernel_size", spatial, 0);
  return read_windows(call, kernel, kernel);
}

// PyTorch counts positions within one channel.
template <int kSpatial>
std::vector<Val> import_max_pool(const Call& call) {
  const Windows windows = pool_windows(call, kSpatial);
  std::vector<Val> results{in_batch(call.x(), kSpatial, [&](Val x) { return max_pool(x, windows); })};
  if (call.result_count() == 1) return results;
  results.push_back(in_batch(call.x(), kSpatial, [&](Val x) {
    const Val positions = max_pool_positions(x, windows);
    return map(Fn::kRem, positions, dim_like(positions, product(extents(x, 2, x.rank()))));
  }));
  return results;
}

template <int kSpatial>
Val import_average_pool(const Call& call) {
  const Windows windows = pool_windows(call, kSpatial);
  const bool counts_padding = call.flag("count_include_pad", true);
  return in_batch(call.x(), kSpatial, [&](Val x) {
    if (!call.has("divisor_override")) return average_pool(x, windows, counts_padding);
    const std::vector<int> taps = axis_range(x.rank(), x.rank() + kSpatial);
    return drop_axes(reduce(Fn::kAdd, unfold(x, windows, scalar_like(x, 0)), taps), taps) /
           call.value("divisor_override");
  });
}

// Bin i covers floor(i * extent / bins) up to ceil((i + 1) * extent / bins). kAdd averages.
Val pool_into_bins(Fn fn, Val x, int axis, const Dim& bins) {
  Builder& builder = x.builder();
  const Dim extent = x.dim(axis);
  builder.require(is_less(0, bins), "it cannot pool into {} bins", {bins});
  if (const Dim each = floor_div(extent, bins); each * bins == extent) {
    const Val parts = split_axis(x, axis, {bins, each});
    return squeeze(fn == Fn::kAdd ? mean(parts, {axis + 1}) : reduce(fn, parts, {axis + 1}), axis + 1);
  }
  const Val scaled = iota(builder, bins, 0, 2) * builder.dim_value(extent);
  const Val start = scaled / dim_like(scaled, bins);
  const Val end = (scaled + dim_like(scaled, extent + bins - 1)) / dim_like(scaled, bins);
  const Val places = start + iota(builder, ceil_div(extent, bins) + 1, 1, 2);
  const auto aligned = [&](Val y) { return reshape(y, joined({y.shape(), Shape(x.rank() - axis - 1, 1)})); };
  const Val taps = select(aligned(less(places, end)), gather(x, {minimum(places, end - 1)}, axis, false),
                          builder.constant(identity_of(fn, x.dtype())));
  const Val combined = reduce(fn, taps, {axis + 1});
  return squeeze(fn == Fn::kAdd ? combined / aligned(cast(end - start, x.dtype())) : combined, axis + 1);
}

// The positions of the maxima are not computed.
template <Fn kFn>
std::vector<Item> adaptive_pool(const Call& call) {
  const Shape bins = call.dims("output_size");
  Val x = call.x();
  const int first = normalize_axis(-count_of(bins), x.rank());
  if (product(bins) == 1) {
    const std::vector<int> axes = axis_range(first, x.rank());
    return {kFn == Fn::kAdd ? mean(x, axes) : reduce(kFn, x, axes), {}};
  }
  for (int axis = x.rank() - 1; axis >= first; --axis) x = pool_into_bins(kFn, x, axis, bins[axis - first]);
  return {x, {}};
}

Windows patch_windows(const Call& call) {
  return read_windows(call, call.integers("kernel_size", 2, 0), {1, 1});
}

Val im2col(const Call& call) {
  return in_batch(call.x(), 2, [&](Val x) {
    const Val patches = transpose(unfold(x, patch_windows(call), scalar_like(x, 0)), {0, 1, 4, 5, 2, 3});
    return merge_axes(merge_axes(patches, 4, 6), 1, 4);
  });
}

Val col2im(const Call& call) {
  const std::vector<Sliding> axes = patch_windows(call).axes;
  const Shape image = call.dims("output_size");
  if (image.size() != 2) fail_invalid("its output_size must have two extents");
  return in_batch(call.x(), 1, [&](Val columns) {
    check_windows(unsqueeze(columns, 0), axes);
    Shape shape{columns.dim(0), floor_div(columns.dim(1), axes[0].size * axes[1].size), axes[0].size,
                axes[1].size};
    for (int i = 0; i < 2; ++i)
      shape.push_back(window_count(axes[i].before + image[i] + axes[i].after, axes[i].size, axes[i].stride,
                                   axes[i].dilation));
    return fold(transpose(reshape(columns, shape), {0, 1, 4, 5, 2, 3}), axes, image);
  });
}

}  // namespace

Operators convolution_operators() {
  using enum Operator::Kind;
  return {
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
       "_adaptive_avg_pool3d",
       adaptive_pool<Fn::kAdd>},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", adaptive_pool<Fn::kMax>, kPlain,
       "Without the indices."},
      {"avg_pool1d", import_average_pool<1>},
      {"avg_pool2d", import_average_pool<2>},
      {"avg_pool3d", import_average_pool<3>},
      {"col2im", col2im},
      {"conv1d conv2d conv3d convolution _convolution",
       [](const Call& c) { return convolution(c, c.flag("transposed")); }, kGemm},
      {"conv_transpose1d conv_transpose2d conv_transpose3d",
       [](const Call& c) { return convolution(c, true); }, kGemm},
      {"im2col", im2col},
      {"max_pool1d max_pool1d_with_indices", import_max_pool<1>},
      {"max_pool2d max_pool2d_with_indices", import_max_pool<2>},
      {"max_pool3d max_pool3d_with_indices", import_max_pool<3>},
  };
}

}  // namespace castiron::pytorch
