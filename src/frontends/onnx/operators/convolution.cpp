#include "frontends/onnx/operators/convolution.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/transposed_convolution.h"
#include "frontends/onnx/operators.h"
#include "ir/infer.h"

namespace castiron::onnx {
namespace {

Val with_bias(Val y, Val bias) { return bias ? y + along(bias, 1, y.rank()) : y; }

Shape spatial_extents(Val x) { return extents(x, 2, x.rank()); }

// Weights that are computed at run time may have a shape that only the attribute fixes.
Val with_kernel_shape(const Call& call, Val w) {
  const Shape kernel = to_shape(call.integers("kernel_shape"));
  return kernel.empty() ? w : expect_shape(w, joined({extents(w, 0, 2), kernel}), "the weights");
}

Windows pool_windows(const Call& call) {
  Windows windows = read_windows(call, to_shape(call.integers("kernel_shape")));
  if (windows.padding == Padding::kGiven && call.flag("ceil_mode")) windows.padding = Padding::kCeil;
  return windows;
}

Val conv_transpose(const Call& call) {
  const Val w = with_kernel_shape(call, call[1]);
  const Val x = call.tensor(0, w.rank());
  Windows windows = read_windows(call, spatial_extents(w));
  const int spatial = count_of(windows.axes);
  const std::vector<int64_t> extra = call.integers("output_padding", spatial, 0);
  const std::vector<int64_t> wanted = call.integers("output_shape");
  if (!wanted.empty() && count_of(wanted) != spatial && count_of(wanted) != x.rank())
    fail_invalid("the attribute 'output_shape' has {} values where {} are needed", wanted.size(), spatial);
  Shape sizes;
  for (int i = 0; i < spatial; ++i) {
    Sliding& axis = windows.axes[i];
    const Dim whole = (x.dim(i + 2) - 1) * axis.stride + axis.span() + extra[i];
    if (wanted.empty() && windows.padding == Padding::kGiven) {
      sizes.push_back(whole - axis.before - axis.after);
      continue;
    }
    sizes.push_back(wanted.empty() ? x.dim(i + 2) * axis.stride : wanted.end()[i - spatial]);
    const Dim cropped = max(whole - sizes.back(), 0);
    axis.before = windows.padding == Padding::kSameUpper ? floor_div(cropped, 2) : ceil_div(cropped, 2);
  }
  return with_bias(convolve_transposed(x, w, windows.axes, sizes, call.integer("group", 1)),
                   call.optional(2));
}

Items import_max_pool(const Call& call) {
  const Val x = call[0];
  const Windows windows = pool_windows(call);
  const Val values = max_pool(x, windows);
  if (!call.wants(1)) return {values};
  const Val positions = max_pool_positions(x, windows);
  if (!call.flag("storage_order")) return {values, positions};
  const std::vector<Val> place = unravel(positions, joined({{x.dim(0) * x.dim(1)}, spatial_extents(x)}));
  Val column_major = place[0];
  for (int axis = x.rank() - 1; axis >= 2; --axis)
    column_major = column_major * dim_like(positions, x.dim(axis)) + place[axis - 1];
  return {values, column_major};
}

Val max_unpool(const Call& call) {
  const std::vector<Sliding> axes = pool_windows(call).axes;
  const Val x = call.tensor(0, count_of(axes) + 2);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i)
    shape[i + 2] = (shape[i + 2] - 1) * axes[i].stride + axes[i].size - axes[i].before - axes[i].after;
  if (call.has(2)) shape = call.dims(2, "the output shape");
  if (count_of(shape) != x.rank())
    fail_invalid("the output shape has {} axes, not {}", shape.size(), x.rank());
  const Val values = flatten(x);
  const Val places = flatten(expect_shape(call[1], x.shape(), "the indices"));
  // Windows that overlap may name one place several times.
  if (std::ranges::any_of(axes, [](const Sliding& axis) { return axis.span() > axis.stride; }))
    return reshape(place_rows(values, places, product(shape)), shape);
  return reshape(scatter(full(call.builder(), {product(shape)}, 0, x.dtype()), values, {places}, 0), shape);
}

// The block shape may be fed at run time, so the windows' sizes come from the patches.
Val col2im(const Call& call) {
  const Val columns = call.tensor(0, 3);
  const Shape image = call.dims(1, "the image shape");
  const Shape block = call.dims(2, "the block shape", 1);
  if (block.size() != image.size()) fail_invalid("the image and the block differ in rank");
  const std::vector<Sliding> axes = read_windows(call, Shape(block.size(), 1)).axes;
  const int spatial = count_of(axes);
  Shape counts;
  for (int i = 0; i < spatial; ++i)
    counts.push_back(
        window_count(axes[i].before + image[i] + axes[i].after, block[i], axes[i].stride, axes[i].dilation));
  const Dim channels = floor_div(columns.dim(1), product(block));
  const Val patches = swap_axes(split_axis(columns, 1, {channels, product(block)}), 2, 3);
  return fold(replace_axes(patches, 2, 4, joined({counts, block})), axes, image);
}

std::vector<int> spatial_axes(const Call& call) { return axis_range(2, call[0].rank()); }

}  // namespace

Windows read_windows(const Call& call, const Shape& kernel) {
  if (!static_shape(kernel))
    fail_unsupported("the kernel has the dynamic shape {}; fix it with --shape", to_string(kernel));
  const int spatial = count_of(kernel);
  const std::vector<int64_t> strides = call.integers("strides", spatial, 1);
  const std::vector<int64_t> dilations = call.integers("dilations", spatial, 1);
  const int automatic = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const std::vector<int64_t> pads =
      automatic == 0 ? call.integers("pads", 2 * spatial, 0) : std::vector<int64_t>(2 * kernel.size());
  Windows windows;
  if (automatic == 1) windows.padding = Padding::kSameUpper;
  if (automatic == 2) windows.padding = Padding::kSameLower;
  for (int i = 0; i < spatial; ++i)
    windows.axes.push_back({kernel[i].value(), strides[i], dilations[i], pads[i], pads[spatial + i]});
  return windows;
}

Val import_convolution(const Call& call, Val x, Val w, Val bias) {
  w = with_kernel_shape(call, w);
  return with_bias(convolve(x, w, read_windows(call, spatial_extents(w)), call.integer("group", 1)), bias);
}

Operators convolution_operators() {
  constexpr std::string_view kFixedWeights =
      "The weights may be computed at run time, but their shape is fixed.";
  return {
      {"AveragePool",
       [](const Call& c) { return average_pool(c[0], pool_windows(c), c.flag("count_include_pad")); }},
      {"Col2Im", col2im},
      {"Conv", [](const Call& c) { return import_convolution(c, c[0], c[1], c.optional(2)); }, kFixedWeights},
      {"ConvTranspose", conv_transpose, kFixedWeights},
      {"GlobalAveragePool", [](const Call& c) { return mean(c[0], spatial_axes(c)); }},
      {"GlobalLpPool", [](const Call& c) { return lp_norm(c[0], spatial_axes(c), c.integer("p", 2)); }},
      {"GlobalMaxPool", [](const Call& c) { return reduce(Fn::kMax, c[0], spatial_axes(c)); }},
      {"LpPool", [](const Call& c) { return lp_pool(c[0], pool_windows(c), c.integer("p", 2)); }},
      {"MaxPool", import_max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace castiron::onnx
