// Images are moved to [batch, channels, spatial...] and back. The transposes between layers cancel later.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/transposed_convolution.h"
#include "frontends/lowerings/windows.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

using Numbers = std::vector<int64_t>;

class Layout {
 public:
  Layout(const Call& call, int rank) : call_(call), rank_(rank) {
    if (rank < 3) fail_invalid("its input has {} axes, which is too few for an image", rank);
    channel_axis_ = call.choice("data_format", {"NHWC", "NDHWC", "NCHW", "NCDHW"}) < 2 ? rank - 1 : 1;
  }

  int channel_axis() const { return channel_axis_; }
  int spatial_axis(int i) const { return channel_axis_ == 1 ? i + 2 : i + 1; }
  Val enter(Val x) const { return move_axis(x, channel_axis_, 1); }
  Val leave(Val y) const { return move_axis(y, 1, channel_axis_); }

  /// The spatial part of a list with one number for each axis. An empty list is ones.
  Numbers spatial(const Numbers& all) const {
    if (all.empty()) return Numbers(rank_ - 2, 1);
    if (count_of(all) != rank_) fail_invalid("it has {} sizes or strides for {} axes", all.size(), rank_);
    if (all[0] != 1 || all[channel_axis_] != 1)
      fail_unsupported("its window slides over the batch or the channels");
    return {all.begin() + spatial_axis(0), all.begin() + spatial_axis(rank_ - 2)};
  }

  Windows windows(const Numbers& sizes, const Numbers& all_strides) const {
    const Numbers strides = spatial(all_strides);
    const Numbers dilations = spatial(call_.integers(call_.has("rates") ? "rates" : "dilations"));
    const int padding = call_.choice("padding", {"VALID", "SAME", "EXPLICIT"});
    const Numbers given = padding == 2 ? call_.integers("explicit_paddings") : Numbers(2L * rank_, 0);
    if (count_of(given) != 2 * rank_ || count_of(sizes) != rank_ - 2)
      fail_invalid("its filter or its paddings do not fit an input of {} axes", rank_);
    Windows result{.padding = padding == 1 ? Padding::kSameUpper : Padding::kGiven};
    for (int i = 0; i < rank_ - 2; ++i)
      result.axes.push_back(
          {sizes[i], strides[i], dilations[i], given[2L * spatial_axis(i)], given[2L * spatial_axis(i) + 1]});
    return result;
  }

  Windows windows(const Numbers& sizes) const { return windows(sizes, call_.integers("strides")); }

 private:
  const Call& call_;
  int rank_;
  int channel_axis_ = 1;
};

Numbers kernel_of(Val filter, int spatial) {
  if (const auto sizes = static_shape(extents(filter, 0, spatial)); sizes && static_shape(filter.shape()))
    return *sizes;
  fail_unsupported("the filter has the dynamic shape {}; fix it with --shape", to_string(filter.shape()));
}

// From [kernel..., inputs, outputs] to [outputs, inputs, kernel...].
Val weights_of(Val filter) {
  std::vector<int> order = axis_range(0, filter.rank() - 2);
  order.insert(order.begin(), {filter.rank() - 1, filter.rank() - 2});
  return transpose(filter, order);
}

Windows convolution_windows(const Call& call, const Layout& layout) {
  return layout.windows(kernel_of(call[1], call[1].rank() - 2));
}

Val convolve_with(const Call& call, Val x, const Windows& windows) {
  const Layout layout(call, x.rank());
  Val filter = call[1];
  const Dim channels = x.dim(layout.channel_axis());
  int64_t groups = channels.is_constant() ? floor_div(channels.value(), filter.dim(-2).value()) : 1;
  if (call.op() == "DepthwiseConv2dNative") {
    groups = filter.dim(-2).value();
    filter = unsqueeze(merge_axes(filter, 2, 4), 2);
  }
  return layout.leave(convolve(layout.enter(x), weights_of(filter), windows, std::max<int64_t>(groups, 1)));
}

Val convolution(const Call& call) {
  return convolve_with(call, call[0], convolution_windows(call, Layout(call, call[0].rank())));
}

Val transposed_convolution(const Call& call) {
  const Val x = call[2];
  const Layout layout(call, x.rank());
  Windows windows = convolution_windows(call, layout);
  const Shape wanted = call.dims(0, "an extent of the result");
  const bool is_whole = count_of(wanted) == x.rank();
  if (!is_whole && wanted.size() != windows.axes.size())
    fail_invalid("the result cannot have the shape {}", to_string(wanted));
  Shape sizes;
  for (int i = 0; i < x.rank() - 2; ++i) {
    Sliding& axis = windows.axes[i];
    sizes.push_back(wanted[is_whole ? layout.spatial_axis(i) : i]);
    if (windows.padding == Padding::kSameUpper)
      axis.before = floor_div(max(axis.span() - 1 - floor_mod(sizes[i] - 1, axis.stride), 0), 2);
  }
  const Dim channels = is_whole ? wanted[layout.channel_axis()] : call[1].dim(-2);
  const int64_t groups = channels.is_constant() ? floor_div(channels.value(), call[1].dim(-2).value()) : 1;
  return layout.leave(convolve_transposed(layout.enter(x), weights_of(call[1]), windows.axes, sizes, groups));
}

Windows pool_windows(const Call& call, const Layout& layout) {
  if (call.op() == "MaxPoolV2") return layout.windows(layout.spatial(call.fixed(1)), call.fixed(2));
  return layout.windows(layout.spatial(call.integers(call.has("ksizes") ? "ksizes" : "ksize")));
}

Val pool(const Call& call) {
  const Layout layout(call, call[0].rank());
  const Val x = layout.enter(call[0]);
  const Windows windows = pool_windows(call, layout);
  return layout.leave(call.op().starts_with("Max") ? max_pool(x, windows) : average_pool(x, windows, false));
}

Items pool_with_positions(const Call& call) {
  const Layout layout(call, 4);
  const Val x = layout.enter(call.tensor(0, 4));
  const std::vector<Val> at = unravel(max_pool_positions(x, pool_windows(call, layout)), x.shape());
  Val positions = at[2];
  if (call.flag("include_batch_in_index")) positions = positions + at[0] * dim_like(positions, x.dim(2));
  positions = (positions * dim_like(positions, x.dim(3)) + at[3]) * dim_like(positions, x.dim(1)) + at[1];
  return {pool(call), cast(layout.leave(positions), call.dtype("Targmax", DType::kI64))};
}

Val extract_patches(const Call& call) {
  const int rank = call[0].rank();
  const Layout layout(call, rank);
  const Val patches = unfold(layout.enter(call[0]), pool_windows(call, layout), scalar_like(call[0], 0));
  return merge_axes(move_axis(patches, 1, -1), rank - 1, patches.rank());
}

Val dilate(const Call& call) {
  const Layout layout(call, 4);
  const Val filter = call.tensor(1, 3);
  const Val lowest = call.builder().constant(lowest_value(filter.dtype()));
  const Val taps = unfold(layout.enter(call.tensor(0, 4)), layout.windows(kernel_of(filter, 2)), lowest);
  const Val sums =
      select(equal(taps, lowest), lowest, taps + replace_axes(move_axis(filter, 2, 0), 1, 1, {1, 1}));
  return layout.leave(drop_axes(reduce(Fn::kMax, sums, {4, 5}), {4, 5}));
}

/// The blocks of SpaceToBatchND or BatchToSpaceND, with the paddings or crops before and after each.
struct Blocks {
  explicit Blocks(const Call& call)
      : sizes(call.has("block_size") ? Numbers(2, call.integer("block_size")) : call.fixed(1)) {
    const Shape margins = call.dims(-1, "a padding or a crop");
    if (margins.size() != 2 * sizes.size() || count_of(sizes) >= call[0].rank() ||
        std::ranges::any_of(sizes, [](int64_t size) { return size < 1; }))
      fail_invalid("its blocks and margins do not fit the shape {}", to_string(call[0].shape()));
    for (size_t i = 0; i < margins.size(); ++i) (i % 2 == 0 ? before : after).push_back(margins[i]);
  }

  Numbers sizes;
  Shape before, after;
};

Val space_to_batch(const Call& call) {
  const Blocks blocks(call);
  const int count = count_of(blocks.sizes);
  Val x = call[0];
  // Each block's axis goes to the front, from the last to the first.
  for (int i = count - 1; i >= 0; --i) {
    x = pad_axis(x, i + 1, blocks.before[i], blocks.after[i]);
    x = split_axis(x, i + 1, {floor_div(x.dim(i + 1), blocks.sizes[i]), blocks.sizes[i]});
    x = merge_axes(move_axis(x, i + 2, 0), 0, 2);
  }
  return x;
}

// TensorFlow writes a dilated convolution as a plain one between SpaceToBatchND and BatchToSpaceND.
Val as_dilated_convolution(const Call& call, const Blocks& blocks) {
  const std::optional<Call> middle = call.producer(0);
  if (!middle ||
      (middle->op() != "Conv2D" && middle->op() != "Conv3D" && middle->op() != "DepthwiseConv2dNative"))
    return {};
  const std::optional<Call> first = middle->producer(0);
  if (!first || first->op() != "SpaceToBatchND" || middle->text("padding") != "VALID") return {};
  const Blocks spread(*first);
  const Layout layout(*middle, call[0].rank());
  Windows windows = convolution_windows(*middle, layout);
  if (spread.sizes != blocks.sizes || layout.channel_axis() == 1 ||
      blocks.sizes.size() != windows.axes.size())
    return {};
  for (size_t i = 0; i < windows.axes.size(); ++i) {
    Sliding& axis = windows.axes[i];
    if (axis.stride != 1 || axis.dilation != 1) return {};
    axis = {axis.size, 1, blocks.sizes[i], spread.before[i] - blocks.before[i],
            spread.after[i] - blocks.after[i]};
  }
  return convolve_with(*middle, (*first)[0], windows);
}

Val batch_to_space(const Call& call) {
  const Blocks blocks(call);
  if (const Val dilated = as_dilated_convolution(call, blocks)) return dilated;
  Val x = call[0];
  for (int i = 0; i < count_of(blocks.sizes); ++i) {
    x = split_axis(x, 0, {blocks.sizes[i], floor_div(x.dim(0), blocks.sizes[i])});
    x = pad_axis(merge_axes(move_axis(x, 0, i + 2), i + 1, i + 3), i + 1, -blocks.before[i],
                 -blocks.after[i]);
  }
  return x;
}

}  // namespace

Operators convolution_operators() {
  return {
      {{"AvgPool", "AvgPool3D", "MaxPool", "MaxPoolV2", "MaxPool3D"},
       pool,
       "Not over the batch or the channels."},
      {{"BatchToSpace", "BatchToSpaceND"},
       batch_to_space,
       "With SpaceToBatchND around a convolution, it becomes dilation."},
      {{"Conv2D", "Conv3D", "DepthwiseConv2dNative"}, convolution},
      {{"Conv2DBackpropInput", "Conv3DBackpropInputV2"}, transposed_convolution},
      {{"Dilation2D"}, dilate},
      {{"ExtractImagePatches", "ExtractVolumePatches"}, extract_patches},
      {{"MaxPoolWithArgmax"}, pool_with_positions, {"output", "argmax"}},
      {{"SpaceToBatch", "SpaceToBatchND"}, space_to_batch},
  };
}

}  // namespace castiron::tensorflow
