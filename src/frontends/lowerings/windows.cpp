#include "frontends/lowerings/windows.h"

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// The padding that the model asks for, in formulas whose bounds show that it is not negative.
Sliding with_padding(Sliding axis, const Dim& extent, Padding padding) {
  if (padding != Padding::kSameUpper && padding != Padding::kSameLower) return axis;
  const Dim total = max(axis.span() - 1 - floor_mod(extent - 1, axis.stride), 0);
  axis.before = floor_div(total, 2);
  axis.after = ceil_div(total, 2);
  if (padding == Padding::kSameLower) std::swap(axis.before, axis.after);
  return axis;
}

// The padding after the data that is applied, in a formula that keeps the count of windows simple.
Dim applied_after(const Sliding& axis, const Dim& extent, Padding padding) {
  // The last window may overhang, but must start before the padding at the end.
  if (padding == Padding::kCeil) return min(axis.after + axis.stride, axis.span()) - 1;
  if (padding == Padding::kGiven || axis.stride == 1 || axis.span() < axis.stride) return axis.after;
  return (ceil_div(extent, axis.stride) - 1) * axis.stride + axis.span() - extent - axis.before;
}

std::vector<int> tap_axes(Val windows) { return axis_range(windows.rank() / 2 + 1, windows.rank()); }

Val without_taps(Val reduced) { return drop_axes(reduced, tap_axes(reduced)); }

// How many elements count in each window along one axis.
Val window_population(Val x, int axis, const Windows& windows, bool count_padding) {
  const Dim extent = x.dim(axis);
  const Sliding sliding = with_padding(windows.axes[axis - 2], extent, windows.padding);
  const Dim after = applied_after(sliding, extent, windows.padding);
  const Dim counted = count_padding ? sliding.before + extent + sliding.after : extent;
  const Dim before = count_padding ? 0 : sliding.before;
  const Dim rest = count_padding ? after - sliding.after : after;
  if (before == 0 && rest == 0) return scalar_like(x, static_cast<double>(sliding.size));
  const Val ones = pad_axis(full(x.builder(), {counted}, 1, x.dtype()), 0, before, rest);
  return along(reduce(Fn::kAdd, window(ones, {{0, sliding.size, sliding.stride, sliding.dilation}}), {1}),
               axis, x.rank());
}

}  // namespace

void check_windows(Val x, const std::vector<Sliding>& axes) {
  if (axes.empty() || x.rank() != count_of(axes) + 2)
    fail_invalid("a window of {} axes does not fit the shape {}", axes.size(), to_string(x.shape()));
  for (const Sliding& axis : axes) {
    const auto [least, most] = std::minmax({axis.size, axis.stride, axis.dilation});
    if (least < 1 || most > INT32_MAX) {
      fail_invalid("the kernel size, stride and dilation must be positive, not {}, {} and {}", axis.size,
                   axis.stride, axis.dilation);
    }
  }
}

Val convolve(Val x, Val w, const Windows& windows, int64_t groups) {
  check_windows(x, windows.axes);
  op::Conv attributes{.groups = groups};
  Shape simple_after;
  for (int i = 0; i < count_of(windows.axes); ++i) {
    const Sliding axis = with_padding(windows.axes[i], x.dim(i + 2), windows.padding);
    attributes.strides.push_back(axis.stride);
    attributes.dilations.push_back(axis.dilation);
    attributes.before.push_back(axis.before);
    attributes.after.push_back(axis.after);
    simple_after.push_back(applied_after(axis, x.dim(i + 2), windows.padding));
  }
  const Val checked = conv(x, w, attributes);
  if (simple_after == attributes.after) return checked;
  // The same numbers, but conv() could not have seen that they are not negative.
  attributes.after = simple_after;
  return x.builder().add(attributes, {checked.operand(0), w});
}

std::vector<int64_t> kernel_extents(Val w) {
  const auto sizes = static_shape(extents(w, 2, w.rank()));
  if (!sizes) fail_unsupported("the weights have the dynamic shape {}; fix it", to_string(w.shape()));
  return *sizes;
}

Val unfold(Val x, const Windows& windows, Val fill) {
  check_windows(x, windows.axes);
  Shape before{0, 0};
  Shape after{0, 0};
  std::vector<op::Window::Axis> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Sliding sliding = with_padding(windows.axes[axis - 2], x.dim(axis), windows.padding);
    before.push_back(sliding.before);
    after.push_back(applied_after(sliding, x.dim(axis), windows.padding));
    axes.push_back({axis, sliding.size, sliding.stride, sliding.dilation});
  }
  return window(pad(x, before, after, fill), axes);
}

Val fold(Val patches, const std::vector<Sliding>& axes, const Shape& sizes) {
  Builder& builder = patches.builder();
  const int spatial = count_of(axes);
  Shape padded = extents(patches, 0, 2);
  std::vector<Val> indices;
  for (int i = 0; i < spatial; ++i) {
    const Sliding& axis = axes[i];
    padded.push_back(axis.before + sizes[i] + axis.after);
    indices.push_back(iota(builder, patches.dim(2 + i), i, 2 * spatial) * static_cast<double>(axis.stride) +
                      iota(builder, patches.dim(2 + spatial + i), spatial + i, 2 * spatial) *
                          static_cast<double>(axis.dilation));
  }
  Val image = scatter(full(builder, padded, 0, patches.dtype()), patches, indices, 2, Fn::kAdd);
  for (int i = 0; i < spatial; ++i) image = slice(image, 2 + i, axes[i].before, sizes[i]);
  return image;
}

Val max_pool(Val x, const Windows& windows) {
  const Val taps = unfold(x, windows, x.builder().constant(lowest_value(x.dtype())));
  return without_taps(reduce(Fn::kMax, taps, tap_axes(taps)));
}

Val max_pool_positions(Val x, const Windows& windows) {
  Builder& builder = x.builder();
  const Val taps = unfold(x, windows, builder.constant(lowest_value(x.dtype())));
  Val hit = equal(taps, reduce(Fn::kMax, taps, tap_axes(taps)));
  if (is_float(x.dtype())) hit = hit | map(Fn::kIsNan, taps);
  const Val nowhere = builder.dim_value(product(x.shape()));
  const Val positions = unfold(reshape(iota(builder, product(x.shape())), x.shape()), windows, nowhere);
  return without_taps(reduce(Fn::kMin, select(hit, positions, nowhere), tap_axes(taps)));
}

Val average_pool(Val x, const Windows& windows, bool count_padding) {
  const Val wide = widened(x);
  const Val taps = unfold(wide, windows, scalar_like(wide, 0));
  Val population = window_population(wide, 2, windows, count_padding);
  for (int axis = 3; axis < x.rank(); ++axis)
    population = population * window_population(wide, axis, windows, count_padding);
  return cast(without_taps(reduce(Fn::kAdd, taps, tap_axes(taps))) / population, x.dtype());
}

Val lp_pool(Val x, const Windows& windows, int64_t p) {
  const Val taps = unfold(x, windows, scalar_like(x, 0));
  return without_taps(lp_norm(taps, tap_axes(taps), p));
}

}  // namespace castiron
