#include "frontends/lowerings/shapes.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// Integers that moved from an attribute to an input in some opset.
Shape attribute_or_input(const Call& call, const std::string& name, int input, int64_t least) {
  return call.has(name) ? to_shape(call.integers(name)) : call.dims(input, "'" + name + "'", least);
}

// In the order given, and the first `count` axes by default.
std::vector<int> listed_axes(const Call& call, int input, int count) {
  const std::optional<std::vector<int64_t>> given = call.fixed("axes", input);
  if (!given) return axis_range(0, std::min(count, call[0].rank()));
  std::vector<int> axes;
  for (const int64_t axis : *given) axes.push_back(normalize_axis(axis, call[0].rank()));
  return axes;
}

Val shape_of(const Call& call) {
  const int rank = call[0].rank();
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0));
  return call.builder().dim_values(
      extents(call[0], start, std::max(start, bound(call.integer("end", rank)))));
}

Val import_reshape(const Call& call) {
  return reshape_with_markers(call[0], call.dims(1, "the new extents", -1), !call.flag("allowzero"));
}

Val import_flatten(const Call& call) {
  const Val x = call[0];
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalize_axis(given, x.rank());
  return reshape(x, {product(extents(x, 0, axis)), product(extents(x, axis, x.rank()))});
}

Items import_squeeze(const Call& call) {
  const Val x = call[0];
  const std::vector<int64_t> given = call.fixed("axes", 1).value_or(std::vector<int64_t>());
  if (!given.empty()) return {drop_axes(x, normalize_axes(given, x.rank()))};
  std::vector<int> axes;
  Item result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) {
      axes.push_back(axis);
    } else if (is_equal(x.dim(axis), 1) != 0) {
      result.vanishing.push_back(axis - count_of(axes));
    }
  }
  result.tensor = drop_axes(x, axes);
  result.squeezed_by = call.builder().sources();
  return {result};
}

Val import_unsqueeze(const Call& call) {
  const std::optional<std::vector<int64_t>> given = call.fixed("axes", 1);
  if (!given) fail_invalid("the axes are missing");
  Shape shape = call[0].shape();
  const std::vector<int> axes = normalize_axes(*given, count_of(shape) + count_of(*given));
  if (axes.size() != given->size()) fail_invalid("an axis is named twice");
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(call[0], shape);
}

Val import_transpose(const Call& call) {
  std::vector<int> order;
  for (const int64_t axis : call.integers("perm")) order.push_back(normalize_axis(axis, call[0].rank()));
  if (order.empty()) {
    order = axis_range(0, call[0].rank());
    std::ranges::reverse(order);
  }
  return transpose(call[0], order);
}

Val expand(const Call& call) {
  Shape target = call.dims(1, "the extents", -1);
  // PyTorch's -1, for "as it is", reaches files in some exports.
  for (Dim& dim : target)
    dim = dim == -1 || (dim.symbol() != nullptr && dim.range().min < 0) ? max(dim, -dim) : dim;
  return broadcast_to(call[0], broadcast_shapes(call.builder(), call[0].shape(), target));
}

Val import_concat(const Call& call) {
  std::vector<Val> parts = call.tensors();
  // PyTorch joins an empty vector to a tensor of any rank.
  const int rank = std::ranges::max(parts, {}, &Val::rank).rank();
  if (rank > 1) std::erase_if(parts, [](Val part) { return part.shape() == Shape{0}; });
  return concat(parts, call.integer("axis"));
}

Items import_split(const Call& call) {
  const Val x = call[0];
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  const int count = call.output_count();
  if (call.integer("num_outputs", count) != count)
    fail_invalid("its num_outputs is {}, but it has {} outputs", call.integer("num_outputs"), count);
  Shape sizes;
  if (call.has("split") || call.has(1)) sizes = attribute_or_input(call, "split", 1, 0);
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(x.dim(axis), count));
    if (call.opset() >= 18) sizes.back() = x.dim(axis) - sizes[0] * (count - 1);
  }
  if (count_of(sizes) != count) fail_invalid("it has {} sizes for {} outputs", sizes.size(), count);
  for (const Dim& size : sizes)
    call.builder().require(is_less(-1, size), "a part would have {} elements", {size});
  const std::vector<Val> parts = split(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Val import_slice(const Call& call) {
  const Shape starts = attribute_or_input(call, "starts", 1, -kUnbounded);
  const Shape ends = attribute_or_input(call, "ends", 2, -kUnbounded);
  const std::vector<int> axes = listed_axes(call, 3, count_of(starts));
  const Shape steps = call.has(4) ? call.dims(4, "'steps'", -kUnbounded) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail_invalid("its starts, ends, axes and steps differ in number");
  Val x = call[0];
  for (size_t i = 0; i < axes.size(); ++i) x = python_slice(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Val import_pad(const Call& call) {
  const Val x = call[0];
  const Shape pads = attribute_or_input(call, "pads", 1, -kUnbounded);
  const std::vector<int> axes = listed_axes(call, 3, x.rank());
  if (pads.size() != 2 * axes.size()) fail_invalid("it has {} pads for {} axes", pads.size(), axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  switch (call.choice("mode", {"constant", "edge", "reflect", "wrap"})) {
    case 1: return pad_with_border(x, before, after, Border::kEdge);
    case 2: return pad_with_border(x, before, after, Border::kReflect);
    case 3: return pad_with_border(x, before, after, Border::kWrap);
    default: {
      const bool has_fill = call.has(2) && product(call[2].shape()) != 0;
      return pad(x, before, after,
                 has_fill ? cast(call[2], x.dtype()) : scalar_like(x, call.real("value", 0)));
    }
  }
}

Val center_crop_pad(const Call& call) {
  Val x = call[0];
  const Shape sizes = call.dims(1, "the new extents");
  const std::vector<int> axes = listed_axes(call, 2, x.rank());
  if (sizes.size() != axes.size()) fail_invalid("it has {} extents for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = pad_axis(x, axes[i], before, growth - before);
  }
  return x;
}

int64_t block_size(const Call& call) {
  const int64_t size = call.integer("blocksize");
  if (size < 1 || size > INT32_MAX) fail_invalid("the block size must be positive, not {}", size);
  return size;
}

Val depth_to_space(const Call& call) {
  const Val x = call.tensor(0, 4);
  const int64_t block = block_size(call);
  const Dim channels = floor_div(x.dim(1), block * block);
  const Val blocks = call.choice("mode", {"DCR", "CRD"}) == 0
                         ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                         : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Val space_to_depth(const Call& call) {
  const Val x = call.tensor(0, 4);
  const int64_t block = block_size(call);
  const Val blocks =
      replace_axes(x, 2, 4, {floor_div(x.dim(2), block), block, floor_div(x.dim(3), block), block});
  const Val moved = call.choice("mode", {"DCR", "CRD"}) == 0 ? transpose(blocks, {0, 3, 5, 1, 2, 4})
                                                             : transpose(blocks, {0, 1, 3, 5, 2, 4});
  return merge_axes(moved, 1, 4);
}

}  // namespace

Operators shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", import_concat},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", import_flatten},
      {"Identity", [](const Call& c) { return Items{c.item(0)}; }},
      {"Pad", import_pad},
      {"Reshape", import_reshape,
       "Without `allowzero`, a run fails if an empty input makes an extent 0, and copying the input's extent "
       "in its place would give another valid shape."},
      {"Shape", shape_of},
      {"Size", [](const Call& c) { return c.builder().dim_value(product(c[0].shape())); }},
      {"Slice", import_slice},
      {"SpaceToDepth", space_to_depth},
      {"Split", import_split},
      {"Squeeze", import_squeeze,
       "Without axes, see [ranks that depend on the run](onnx.md#ranks-that-depend-on-the-run)."},
      {"Tile", [](const Call& c) { return tile(c[0], c.dims(1, "the repeats")); }},
      {"Transpose", import_transpose},
      {"Unsqueeze", import_unsqueeze},
  };
}

}  // namespace castiron::onnx
