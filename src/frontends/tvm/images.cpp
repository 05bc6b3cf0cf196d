// Convolutions, pools and resizing, in any order of axes.
#include <algorithm>

#include "base/error.h"
#include "frontends/lowerings/resize.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/transposed_convolution.h"
#include "frontends/lowerings/windows.h"
#include "frontends/tvm/operators.h"

namespace castiron::tvm {
namespace {

// "NC" and 2 give "NCHW".
std::string layout_of(std::string_view leading, int spatial) {
  return std::string(leading) + std::string("DHW").substr(3 - spatial);
}

// Runs `import` on the first operand as [batch, channels, spatial...], and restores the node's layout.
template <class Import>
Operator on_images(std::string_view name, size_t operands, int spatial, Import import) {
  return {name, operands, [=](const Call& call) {
            const Attributes& given = call.attributes;
            const std::string ours = layout_of("NC", spatial);
            const std::string theirs = given.text("data_layout", given.text("layout", ours));
            const Val y = import(call, change_layout(call[0], theirs, ours));
            return change_layout(y, ours, given.text("out_layout", theirs));
          }};
}

// The padding is one amount, one for each axis, or all those before the data and then all those after it.
Windows read_windows(const Attributes& given, const std::vector<int64_t>& sizes) {
  const size_t spatial = sizes.size();
  const std::vector<int64_t> strides = given.integers("strides", spatial, 1);
  const std::vector<int64_t> dilations = given.integers("dilation", spatial, 1);
  const bool is_symmetric = given.integers("padding").size() == spatial;
  const std::vector<int64_t> pads = given.integers("padding", is_symmetric ? spatial : 2 * spatial, 0);
  Windows windows{.padding = given.flag("ceil_mode") ? Padding::kCeil : Padding::kGiven};
  for (size_t i = 0; i < spatial; ++i)
    windows.axes.push_back(
        {sizes[i], strides[i], dilations[i], pads[i], pads[is_symmetric ? i : spatial + i]});
  return windows;
}

Windows pool_windows(const Call& call, Val x) {
  return read_windows(call.attributes, call.attributes.integers("pool_size", x.rank() - 2));
}

Val convolution(const Call& call, Val x) {
  const Attributes& given = call.attributes;
  const DType dtype = call.results[0].dtype;
  const std::string layout = layout_of("OI", x.rank() - 2);
  const Val w = change_layout(call[1], given.text("kernel_layout", layout), layout);
  return convolve(cast(x, dtype), cast(w, dtype), read_windows(given, kernel_extents(w)),
                  given.integer("groups", 1));
}

Val transposed_convolution(const Call& call, Val x) {
  const Attributes& given = call.attributes;
  const DType dtype = call.results[0].dtype;
  const int spatial = x.rank() - 2;
  const std::string layout = layout_of("IO", spatial);
  std::string stated = given.text("kernel_layout", layout);
  // Early Relay, whose mark is the attribute 'channels', wrote OI for weights that lie as IO.
  if (given.mentions("channels") && stated == layout_of("OI", spatial)) stated = layout;
  const Val w = change_layout(call[1], stated, layout);
  const std::vector<Sliding> axes = read_windows(given, kernel_extents(w)).axes;
  return convolve_transposed(cast(x, dtype), cast(w, dtype), axes,
                             transposed_extents(x, axes, given.integers("output_padding", spatial, 0)),
                             given.integer("groups", 1));
}

Val largest(const Call& call, Val x) { return max_pool(x, pool_windows(call, x)); }

Val average(const Call& call, Val x) {
  return average_pool(x, pool_windows(call, x), call.attributes.flag("count_include_pad"));
}

using Pool = Val (*)(Val, const std::vector<int>&);

Val maximum_over(Val x, const std::vector<int>& axes) { return reduce(Fn::kMax, x, axes); }

// Window i reaches from floor(i * extent / count) to ceil((i + 1) * extent / count).
Val pool_to_extent(Val x, int axis, int64_t count, Pool pool) {
  const Dim extent = x.dim(axis);
  if (surely_multiple(extent, count))
    return squeeze(pool(split_axis(x, axis, {count, floor_div(extent, count)}), {axis + 1}), axis + 1);
  std::vector<Val> parts;
  for (int64_t i = 0; i < count; ++i) {
    const Dim start = floor_div(i * extent, count);
    parts.push_back(pool(slice(x, axis, start, ceil_div((i + 1) * extent, count) - start), {axis}));
  }
  return concat(std::move(parts), axis);
}

Operator adaptive_pool(std::string_view name, Pool pool) {
  return on_images(name, 1, 2, [pool](const Call& call, Val x) {
    constexpr int64_t kMostWindows = 4096;
    if (!call.attributes.has("output_size")) return x;
    const std::vector<int64_t> size = call.attributes.integers("output_size", 2);
    if (std::ranges::min(size) < 1 || std::ranges::max(size) > kMostWindows)
      fail_invalid("the attribute 'output_size' must lie between 1 and {}", kMostWindows);
    if (size[0] == 1 && size[1] == 1) return pool(x, {2, 3});
    return pool_to_extent(pool_to_extent(x, 3, size[1], pool), 2, size[0], pool);
  });
}

template <class T>
T choice(const std::string& name, const std::string& text,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [word, value] : choices) {
    if (word == text) return value;
  }
  fail_unsupported("the {} '{}' is not supported", name, text);
}

ResizeOptions resize_options(const Attributes& given) {
  using enum ResizeOptions::Filter;
  using enum ResizeOptions::Mapping;
  using enum ResizeOptions::Rounding;
  ResizeOptions options{.sharpness = given.real("cubic_alpha", -0.75)};
  options.filter =
      choice<ResizeOptions::Filter>("method", given.text("method"),
                                    {{"nearest_neighbor", kNearest}, {"linear", kLinear}, {"cubic", kCubic}});
  options.mapping = choice<ResizeOptions::Mapping>("coordinate_transformation_mode",
                                                   given.text("coordinate_transformation_mode"),
                                                   {{"half_pixel", kHalfPixel},
                                                    {"pytorch_half_pixel", kPytorchHalfPixel},
                                                    {"align_corners", kAlignCorners},
                                                    {"asymmetric", kAsymmetric},
                                                    {"tf_half_pixel_for_nn", kHalfPixelForNearest}});
  options.exclude_outside = options.filter == kCubic && given.flag("cubic_exclude");
  if (options.filter != kNearest) return options;
  options.rounding = choice<ResizeOptions::Rounding>("rounding_method", given.text("rounding_method"),
                                                     {{"floor", kFloor},
                                                      {"ceil", kCeil},
                                                      {"round_prefer_floor", kHalfDown},
                                                      {"round_prefer_ceil", kHalfUp}});
  return options;
}

Val resize_images(const Call& call, Val x) {
  const std::vector<int64_t> size = call.attributes.integers("arg_size", 2);
  if (std::ranges::min(size) < 1) fail_invalid("the attribute 'arg_size' must be positive");
  return resize(cast(x, call.results[0].dtype), {{2, size[0]}, {3, size[1]}},
                resize_options(call.attributes));
}

}  // namespace

Operators image_operators() {
  return {
      on_images("image.resize2d", 1, 2, resize_images),
      adaptive_pool("nn.adaptive_avg_pool2d", mean),
      adaptive_pool("nn.adaptive_max_pool2d", maximum_over),
      on_images("nn.avg_pool2d", 1, 2, average),
      on_images("nn.avg_pool3d", 1, 3, average),
      on_images("nn.conv1d", 2, 1, convolution),
      on_images("nn.conv2d", 2, 2, convolution),
      on_images("nn.conv2d_transpose", 2, 2, transposed_convolution),
      on_images("nn.conv3d", 2, 3, convolution),
      on_images("nn.conv3d_transpose", 2, 3, transposed_convolution),
      on_images("nn.global_avg_pool2d", 1, 2, [](const Call&, Val x) { return mean(x, {2, 3}); }),
      on_images("nn.global_max_pool2d", 1, 2, [](const Call&, Val x) { return maximum_over(x, {2, 3}); }),
      on_images("nn.max_pool2d", 1, 2, largest),
      on_images("nn.max_pool3d", 1, 3, largest),
  };
}

}  // namespace castiron::tvm
