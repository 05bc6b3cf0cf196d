#include "compiler/legalize/conv_lowerings.h"

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/infer.h"
#include "ir/math.h"

namespace castiron {
namespace {

template <class T>
std::vector<T> chain(std::initializer_list<std::vector<T>> parts) {
  std::vector<T> all;
  for (const std::vector<T>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Val computed_if_constant(Val x) { return x.builder().can_fold(x) ? x.builder().fold(x) : x; }

// The sizes of a convolution, and its input as [n, c, output..., kernel...].
struct Unfolded {
  Unfolded(Val x, Val w, const op::Conv& attributes)
      : spatial(count_of(attributes.strides)),
        batch(x.dim(0)),
        groups(attributes.groups),
        channels(w.dim(1)),
        filters(floor_div(w.dim(0), groups)) {
    std::vector<op::Window::Axis> axes;
    for (int i = 0; i < spatial; ++i)
      axes.push_back({i + 2, w.dim(i + 2), attributes.strides[i], attributes.dilations[i]});
    windows = window(pad(x, chain<Dim>({{0, 0}, attributes.before}), chain<Dim>({{0, 0}, attributes.after}),
                         scalar_like(x, 0)),
                     axes);
    for (int i = 0; i < spatial; ++i) {
      output.push_back(windows.dim(i + 2));
      kernel.push_back(w.dim(i + 2));
    }
  }

  int spatial;
  Dim batch, groups, channels, filters;
  Shape output, kernel;
  Val windows;
};

// [n, c, h * sh, w * sw] to [n, h, w, sh * sw * c], with zero channels up to `width`.
Val space_to_depth(Val x, int64_t sh, int64_t sw, int64_t width) {
  const Dim n = x.dim(0);
  const Dim c = x.dim(1);
  const Dim h = floor_div(x.dim(2), sh);
  const Dim w = floor_div(x.dim(3), sw);
  const Val deep =
      reshape(transpose(reshape(x, {n, c, h, sh, w, sw}), {0, 2, 4, 3, 5, 1}), {n, h, w, c * sh * sw});
  return pad(deep, {0, 0, 0, 0}, {0, 0, 0, width - deep.dim(3)}, scalar_like(x, 0));
}

}  // namespace

Val conv_by_loop(Val x, Val w, const op::Conv& attributes) {
  const Unfolded u(x, w, attributes);
  const Val windows =
      reshape(u.windows, chain<Dim>({{u.batch, u.groups, 1, u.channels}, u.output, u.kernel}));
  // Neighbouring threads take neighbouring filters, so those are made the fastest axis of the weights.
  const Val weights = move_axis(computed_if_constant(move_axis(w, 0, -1)), -1, 0);
  const Val taps =
      reshape(weights, chain<Dim>({{1, u.groups, u.filters, u.channels}, Shape(u.spatial, 1), u.kernel}));
  const Val sums =
      reduce(Fn::kAdd, windows * taps, chain<int>({{3}, axis_range(4 + u.spatial, 4 + 2 * u.spatial)}));
  return reshape(sums, chain<Dim>({{u.batch, u.groups * u.filters}, u.output}));
}

Val conv_by_gemm(Val x, Val w, const op::Conv& attributes) {
  const Unfolded u(x, w, attributes);
  const Dim depth = product(u.kernel) * u.channels;
  const Val windows = reshape(u.windows, chain<Dim>({{u.batch, u.groups, u.channels}, u.output, u.kernel}));
  const Val rows = reshape(transpose(windows, chain<int>({{1, 0}, axis_range(3, 3 + 2 * u.spatial), {2}})),
                           {u.groups, u.batch * product(u.output), depth});
  const Val weights = computed_if_constant(reshape(move_axis(w, 1, -1), {u.groups, u.filters, depth}));
  const Val sums = reshape(matmul(rows, swap_axes(weights, 1, 2)),
                           chain<Dim>({{u.groups, u.batch}, u.output, {u.filters}}));
  return reshape(transpose(sums, chain<int>({{1, 0, 2 + u.spatial}, axis_range(2, 2 + u.spatial)})),
                 chain<Dim>({{u.batch, u.groups * u.filters}, u.output}));
}

Val conv_by_planes(Val x, Val w, const op::Conv& attributes) {
  const Dim groups = attributes.groups;
  const Val padded =
      pad(x, {0, 0, attributes.before[0], 0, 0}, {0, 0, attributes.after[0], 0, 0}, scalar_like(x, 0));
  const Val windows = window(padded, {{2, w.dim(2), attributes.strides[0], attributes.dilations[0]}});
  const Dim depth = windows.dim(2);
  const Val grouped = reshape(windows, {x.dim(0), groups, w.dim(1), depth, x.dim(3), x.dim(4), w.dim(2)});
  // Channels-last, and within each group plane by plane.
  const Val planes = reshape(transpose(grouped, {0, 3, 4, 5, 1, 6, 2}),
                             {x.dim(0) * depth, x.dim(3), x.dim(4), x.dim(1) * w.dim(2)});
  const Val filters = reshape(swap_axes(w, 1, 2), {w.dim(0), w.dim(2) * w.dim(1), w.dim(3), w.dim(4)});
  const Val y =
      x.builder().add(in_plane(attributes), {move_axis(planes, 3, 1), computed_if_constant(filters)});
  return swap_axes(reshape(y, {x.dim(0), depth, y.dim(1), y.dim(2), y.dim(3)}), 1, 2);
}

Val widen_few_channels(Val x, Val w, const op::Conv& attributes, int64_t run) {
  const int64_t row = 8 * run;
  if (x.dim(1).value() % run == 0 || attributes.groups != 1) return {};
  // One pixel is a row of a matrix, which needs no padding.
  if (is_float(x.dtype()) && x.dim(2) * x.dim(3) * w.dim(2) * w.dim(3) == 1 &&
      attributes.before == Shape{0, 0} && attributes.after == Shape{0, 0}) {
    const Val rows =
        matmul(reshape(x, {x.dim(0), x.dim(1)}), swap_axes(reshape(w, {w.dim(0), w.dim(1)}), 0, 1));
    return reshape(rows, {x.dim(0), w.dim(0), 1, 1});
  }
  const bool dilated = attributes.dilations != std::vector<int64_t>{1, 1};
  // A stride beyond the kernel would only add channels that are never read.
  const auto folded_stride = [&](int i) {
    return dilated || attributes.strides[i] > w.dim(i + 2).value() ? 1 : attributes.strides[i];
  };
  const std::vector<int64_t> fold{folded_stride(0), folded_stride(1)};
  const int64_t width = round_up(x.dim(1).value() * fold[0] * fold[1], run);
  op::Conv folded{{}, attributes.dilations, {0, 0}, {0, 0}};
  Shape image_after{0, 0};
  Shape weights_after{0, 0};
  for (int i = 0; i < 2; ++i) {
    const int64_t size = w.dim(i + 2).value();
    const int64_t taps = ceil_div(size, fold[i]);
    const Dim padded = attributes.before[i] + x.dim(i + 2) + attributes.after[i];
    const Dim count = window_count(padded, size, attributes.strides[i], attributes.dilations[i]);
    folded.strides.push_back(attributes.strides[i] / fold[i]);
    image_after.push_back(fold[i] == 1 ? attributes.after[i]
                                       : (count + taps - 1) * fold[i] - attributes.before[i] - x.dim(i + 2));
    weights_after.push_back(taps * fold[i] - size);
  }
  const Val zero = scalar_like(x, 0);
  Val image = space_to_depth(pad(x, chain<Dim>({{0, 0}, attributes.before}), image_after, zero), fold[0],
                             fold[1], width);
  // The taps of a row lie one after another in memory, so overlapping windows make them channels for free.
  const int64_t taps = ceil_div(w.dim(3).value(), fold[1]);
  const bool taps_as_channels =
      width < row && attributes.dilations[1] == 1 && taps != 1 && image.node().is<op::Pad>();
  if (taps_as_channels) {
    const Val windows = swap_axes(window(image, {{2, taps, folded.strides[1], 1}}), 3, 4);
    image = reshape(windows, {windows.dim(0), windows.dim(1), windows.dim(2), taps * width});
    folded.strides[1] = 1;
  }
  const auto widened = [&](Val filters) {
    const Val enlarged = pad(filters, {0, 0, 0, 0}, weights_after, scalar_like(filters, 0));
    const Val deep = space_to_depth(enlarged, fold[0], fold[1], width);
    return move_axis(taps_as_channels ? reshape(deep, {deep.dim(0), deep.dim(1), 1, taps * width}) : deep, 3,
                     1);
  };
  if (is_float(x.dtype()) && weights_after != Shape(4, 0)) {
    const Val ones = broadcast_to(scalar_like(w, 1), {1, w.dim(1), w.dim(2), w.dim(3)});
    for (const double kept : to_doubles(x.builder().compute(widened(ones))))
      folded.ignored.push_back(kept == 0);
  }
  return x.builder().add(folded, {move_axis(image, 3, 1), computed_if_constant(widened(w))});
}

}  // namespace castiron
