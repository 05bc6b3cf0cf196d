#include "frontends/lowerings/shapes.h"

#include <algorithm>
#include <bitset>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/size_limits.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Val import_reshape(const Call& call) {
  Shape target = call.dims(1, "an extent", -1);
  // Beside a 0, -1 stands for what is left if the empty axes are ignored.
  if (contains(target, Dim(0)) && std::ranges::count(target, Dim(-1)) == 1) {
    const auto without_zeros = [](Shape shape) {
      std::erase(shape, Dim(0));
      return product(shape);
    };
    *std::ranges::find(target, Dim(-1)) = floor_div(without_zeros(call[0].shape()), -without_zeros(target));
  }
  return reshape_with_markers(call[0], target, false);
}

Items shapes_of(const Call& call) {
  Items shapes;
  for (const Val x : call.tensors(0, call.input_count()))
    shapes.emplace_back(call.builder().dim_values(x.shape(), call.dtype("out_type", DType::kI32)));
  return shapes;
}

Val import_squeeze(const Call& call) {
  const Val x = call[0];
  std::vector<int> axes = normalize_axes(call.integers("squeeze_dims"), x.rank());
  if (!axes.empty()) return drop_axes(x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) {
      axes.push_back(axis);
    } else {
      call.builder().require(
          1 - is_equal(x.dim(axis), 1),
          spelled("a dynamic axis is 1, which would change the rank; name the axes to squeeze, or "
                  "fix it with --shape"));
    }
  }
  return drop_axes(x, axes);
}

Val import_transpose(const Call& call) {
  const std::vector<int64_t> given = call.fixed(1);
  std::vector<int> order;
  for (const int64_t axis : given) order.push_back(normalize_axis(axis, call[0].rank()));
  return transpose(call[0], order);
}

// Tensors without elements take no part, whatever their other extents.
Val join_along(std::vector<Val> parts, int axis) {
  const auto is_void = [](Val part) { return product(part.shape()) == 0; };
  if (!std::ranges::all_of(parts, is_void)) std::erase_if(parts, is_void);
  return concat(std::move(parts), axis);
}

Items unpack(const Call& call) {
  const int axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  const int64_t count = checked_parts(call.integer("num"));
  call.builder().require(is_equal(call[0].dim(axis), count), "it unpacks {} tensors from an axis of {}",
                         {count, call[0].dim(axis)});
  Items parts;
  for (int64_t i = 0; i < count; ++i) parts.emplace_back(take(call[0], axis, i));
  return parts;
}

Items split_evenly(const Call& call) {
  const int axis = call.axis(0, call[1].rank());
  const int64_t count = checked_parts(call.integer("num_split"));
  if (count == 0) fail_invalid("it cannot split into no parts");
  const std::vector<Val> parts = split(call[1], axis, Shape(count, floor_div(call[1].dim(axis), count)));
  return {parts.begin(), parts.end()};
}

Items split_by_sizes(const Call& call) {
  const int axis = call.axis(2, call[0].rank());
  Shape sizes = call.dims(1, "the size of a part", -1);
  Dim rest = call[0].dim(axis);
  for (const Dim& size : sizes) rest = rest - max(size, 0);
  call.builder().require(is_less(-1, rest), "the parts are larger than the axis of {}", {call[0].dim(axis)});
  for (Dim& size : sizes) size = select(is_less(size, 0), rest, size);
  const std::vector<Val> parts = split(call[0], axis, sizes);
  return {parts.begin(), parts.end()};
}

Val import_slice(const Call& call) {
  Val x = call[0];
  const Shape starts = call.dims(1, "the start");
  const Shape sizes = call.dims(2, "the size", -1);
  if (count_of(starts) != x.rank() || sizes.size() != starts.size())
    fail_invalid("it needs a start and a size for each axis of {}", to_string(x.shape()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = select(is_less(sizes[axis], 0), x.dim(axis) - starts[axis], sizes[axis]);
    call.builder().require(is_less(starts[axis] + max(size, 0), x.dim(axis) + 1),
                           "{} elements from {} on are outside an axis of {}",
                           {size, starts[axis], x.dim(axis)});
    x = slice(x, axis, starts[axis], size);
  }
  return x;
}

Val strided_slice(const Call& call) {
  using Mask = std::bitset<64>;
  const auto mask = [&](std::string_view name) { return Mask(call.integer(name, 0)); };
  const Mask ellipsis = mask("ellipsis_mask");
  const Mask fresh = mask("new_axis_mask") & ~ellipsis;
  const Mask shrinks = mask("shrink_axis_mask");
  const Mask open_start = mask("begin_mask");
  const Mask open_end = mask("end_mask");
  const Shape starts = call.dims(1, "the start", -kUnbounded);
  const Shape ends = call.dims(2, "the end", -kUnbounded);
  const Shape steps = call.dims(3, "the step", -kUnbounded);
  if (ends.size() != starts.size() || steps.size() != starts.size() || starts.size() > Mask().size())
    fail_invalid("its starts, ends and strides differ in number");
  Val x = call[0];
  int axis = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    if (ellipsis[i]) {
      int later = 0;
      for (size_t j = i + 1; j < starts.size(); ++j) later += fresh[j] ? 0 : 1;
      axis = std::max(axis, x.rank() - later);
    } else if (fresh[i]) {
      x = unsqueeze(x, axis++);
    } else if (shrinks[i]) {
      x = take(x, axis, starts[i]);
    } else {
      const Dim far = select(is_less(steps[i], 0), -kUnbounded, kUnbounded);
      const Dim first = select(is_less(steps[i], 0), kUnbounded, 0);
      x = python_slice(x, axis++, open_start[i] ? first : starts[i], open_end[i] ? far : ends[i], steps[i]);
    }
  }
  return x;
}

Val import_pad(const Call& call) {
  const Val x = call[0];
  const Shape amounts = call.dims(1, "the padding");
  if (count_of(amounts) != 2 * x.rank())
    fail_invalid("it needs two paddings for each axis of {}", to_string(x.shape()));
  Shape before;
  Shape after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  if (call.op() != "MirrorPad")
    return pad(x, before, after, call.op() == "PadV2" ? call[2] : scalar_like(x, 0));
  return pad_with_border(
      x, before, after,
      call.choice("mode", {"REFLECT", "SYMMETRIC"}) == 0 ? Border::kReflect : Border::kMirror);
}

Val import_reverse(const Call& call) {
  Val x = call[0];
  for (const int axis : normalize_axes(call.fixed(1), x.rank())) x = reverse(x, axis);
  return x;
}

Val move_depth(const Call& call) {
  const int channel_axis = call.choice("data_format", {"NHWC", "NCHW"}) == 0 ? 3 : 1;
  const Val x = move_axis(call.tensor(0, 4), channel_axis, 3);
  const int64_t block = call.integer("block_size");
  if (block < 1 || block > UINT16_MAX) fail_invalid("the block size cannot be {}", block);
  const bool spreads = call.op() == "DepthToSpace";
  const Val blocks =
      spreads ? split_axis(x, 3, {block, block, floor_div(x.dim(3), block * block)})
              : replace_axes(x, 1, 3, {floor_div(x.dim(1), block), block, floor_div(x.dim(2), block), block});
  const Val swapped = swap_axes(blocks, 2, 3);
  return move_axis(spreads ? merge_axes(merge_axes(swapped, 3, 5), 1, 3) : merge_axes(swapped, 3, 6), 3,
                   channel_axis);
}

Val linear_space(const Call& call) {
  const Val start = call.scalar(0);
  const Dim count = call.dim(2, "the count", 1);
  const Val step = (call.scalar(1) - start) / dim_like(start, max(count - 1, 1));
  return start + cast(iota(call.builder(), count), start.dtype()) * step;
}

Val broadcast_arguments(const Call& call) {
  return call.builder().dim_values(
      broadcast_shapes(call.builder(), call.dims(0, "an extent"), call.dims(1, "an extent")),
      call[0].dtype());
}

}  // namespace

Operators shape_operators() {
  return {
      {{"BroadcastArgs"}, broadcast_arguments},
      {{"BroadcastTo"}, [](const Call& c) { return broadcast_to(c[0], c.dims(1, "an extent")); }},
      {{"Concat"},
       [](const Call& c) { return join_along(c.tensors(1, c.input_count()), c.axis(0, c[1].rank())); }},
      {{"ConcatV2"},
       [](const Call& c) { return join_along(c.tensors(0, c.input_count() - 1), c.axis(-1, c[0].rank())); }},
      {{"Const", "HostConst"}, [](const Call& c) { return Items{c.constant("value")}; }},
      {{"DepthToSpace", "SpaceToDepth"}, move_depth},
      {{"ExpandDims"}, [](const Call& c) { return unsqueeze(c[0], c.axis(1, c[0].rank() + 1)); }},
      {{"Fill"}, [](const Call& c) { return broadcast_to(c.scalar(1), c.dims(0, "an extent")); }},
      {{"LinSpace"}, linear_space},
      {{"OnesLike"}, [](const Call& c) { return full(c.builder(), c[0].shape(), 1, c[0].dtype()); }},
      {{"Pack"},
       [](const Call& c) {
         return stack(c.tensors(0, c.input_count()), normalize_axis(c.integer("axis", 0), c[0].rank() + 1));
       }},
      {{"Pad", "PadV2", "MirrorPad"}, import_pad},
      {{"ParallelConcat"}, [](const Call& c) { return concat(c.tensors(0, c.input_count()), 0); }},
      {{"Range"}, [](const Call& c) { return arange(c.scalar(0), c.scalar(1), c.scalar(2)); }},
      {{"Rank"}, [](const Call& c) { return c.builder().scalar(c[0].rank(), DType::kI32); }},
      {{"Reshape"}, import_reshape},
      {{"ReverseV2"}, import_reverse},
      {{"Shape", "ShapeN", "VariableShape"}, shapes_of},
      {{"Size"},
       [](const Call& c) {
         return c.builder().dim_value(product(c[0].shape()), c.dtype("out_type", DType::kI32));
       }},
      {{"Slice"}, import_slice},
      {{"Split"}, split_evenly},
      {{"SplitV"}, split_by_sizes},
      {{"Squeeze"}, import_squeeze, "Without axes, a run in which a dynamic axis is 1 is refused."},
      {{"StridedSlice"}, strided_slice},
      {{"Tile"}, [](const Call& c) { return tile(c[0], c.dims(1, "a repeat")); }},
      {{"Transpose", "ConjugateTranspose"}, import_transpose},
      {{"Unpack"}, unpack},
      {{"ZerosLike"}, [](const Call& c) { return full(c.builder(), c[0].shape(), 0, c[0].dtype()); }},
  };
}

}  // namespace castiron::tensorflow
