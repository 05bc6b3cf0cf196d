// Operators that only move elements.
#include "frontends/lowerings/shapes.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/tvm/operators.h"

namespace castiron::tvm {
namespace {

// Relay's codes below -1 and its `reverse` are not followed, and Relax leaves out a dynamic target. The
// stated shape serves them all.
Val import_reshape(const Call& call) {
  const Attributes& given = call.attributes;
  const bool is_relay = given.has("newshape");
  std::vector<int64_t> listed = given.integers(is_relay ? "newshape" : "arg_shape");
  const bool counts_backwards = given.flag("reverse");
  const bool is_usable = !counts_backwards && !listed.empty() && std::ranges::min(listed) >= -1;
  Shape target = to_shape(is_usable ? listed : call.results[0].shape);
  if (call.batch && !target.empty()) target[0] = *call.batch;
  if (!is_usable && std::ranges::count(target, Dim(-1)) > 1) {
    fail_unsupported("the graph does not tell the dynamic extents of {} apart; export it with at most one",
                     to_string(target));
  }
  return reshape_with_markers(call[0], target, is_usable && is_relay && !given.flag("allowzero"));
}

Val expand_dims(const Call& call) {
  const Attributes& given = call.attributes;
  Val x = call[0];
  if (given.has("num_newaxis")) {
    const int64_t count = std::ssize(call.results[0].shape) - x.rank();
    if (count < 0 || given.integer("num_newaxis") != count)
      fail_invalid("its num_newaxis does not give the rank that the graph states");
    const int axis = normalize_axis(given.integer("axis"), x.rank() + 1);
    return replace_axes(x, axis, axis, Shape(count, 1));
  }
  const std::vector<int64_t> listed = given.integers("axis");
  for (const int axis : normalize_axes(listed, x.rank() + count_of(listed))) x = unsqueeze(x, axis);
  return x;
}

// With no axes listed, all those of extent 1 go. The stated shapes hold them even where --shape adds more.
Val import_squeeze(const Call& call) {
  std::vector<int> axes = normalize_axes(call.attributes.integers("axis"), call[0].rank());
  if (axes.empty() && call.results[0].shape != call.stated_input) {
    axes = axis_range(0, call[0].rank());
    std::erase_if(axes, [&](int axis) { return call.stated_input[axis] != 1; });
  }
  return drop_axes(call[0], axes);
}

Val permute(Val x, const std::vector<int64_t>& axes) {
  std::vector<int> permutation;
  for (const int64_t axis : axes) permutation.push_back(normalize_axis(axis, x.rank()));
  for (int axis = x.rank() - 1; axes.empty() && axis >= 0; --axis) permutation.push_back(axis);
  return transpose(x, std::move(permutation));
}

Val layout_transform(const Call& call) {
  const Attributes& given = call.attributes;
  if (given.has("src_layout"))
    return change_layout(call[0], given.text("src_layout"), given.text("dst_layout"));
  if (!given.has("arg_axes")) fail_unsupported("its index map is not a reordering of axes");
  return permute(call[0], given.integers("arg_axes"));
}

// Under an implicit batch, a constant with a leading 1 belongs to every item.
Val concatenate(const Call& call) {
  std::vector<Val> parts = call.operands;
  const int axis = call.axis("axis", 0);
  for (Val& part : parts) {
    if (call.batch && axis != 0 && part.rank() > 0 && part.dim(0) == 1)
      part = broadcast_to(part, joined({{*call.batch}, extents(part, 1, part.rank())}));
  }
  return concat(std::move(parts), axis);
}

// The stated shapes give the parts of a fixed axis. Sections are rounded up, and the last takes what is left.
std::vector<Val> import_split(const Call& call) {
  const Attributes& given = call.attributes;
  const int axis = call.axis("axis", 0);
  const Dim extent = call[0].dim(axis);
  const int64_t count = std::ssize(call.results);
  const std::vector<int64_t> listed = given.integers("indices_or_sections");
  Shape sizes;
  for (const StatedType& result : call.results) {
    if (count_of(result.shape) != call[0].rank()) fail_invalid("a result is stated with the wrong rank");
    sizes.emplace_back(result.shape[axis]);
  }
  if (!contains(sizes, Dim(-1))) return split(call[0], axis, sizes);
  if (listed.empty()) fail_invalid("it lacks the attribute 'indices_or_sections'");
  if (!given.has("mode") && count == 2 && listed[0] == 2 && sizes[0] == -1)
    fail_unsupported(
        "the graph does not say whether 2 is an index or a count; export it with that axis fixed");
  const bool by_index = std::ssize(listed) == count - 1 && given.text("mode", "indices") == "indices";
  std::vector<Val> parts;
  Dim start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Dim end = i + 1 == count ? extent : by_index ? listed[i] : (i + 1) * ceil_div(extent, count);
    parts.push_back(python_slice(call[0], axis, start, end, 1));
    start = end;
  }
  return parts;
}

// Relay gives the count of elements on each of the first axes.
Val slice_by_sizes(const Call& call) {
  const Attributes& given = call.attributes;
  const std::vector<int64_t> starts = given.integers("start");
  const std::vector<int64_t> sizes = given.integers("size", starts.size());
  const std::vector<int64_t> steps = given.integers("strides", starts.size(), 1);
  Val x = call[0];
  for (int i = 0; i < count_of(starts); ++i) {
    const int axis = normalize_axis(i, x.rank());
    if (std::ranges::max({starts[i], sizes[i], steps[i]}) > INT32_MAX || starts[i] < 0 || steps[i] < 1)
      fail_invalid("its start, size or stride on axis {} is out of range", axis);
    const bool to_the_end = sizes[i] < 0 || (starts[i] == 0 && sizes[i] == call.stated_input[axis]);
    x = python_slice(x, axis, starts[i], to_the_end ? x.dim(axis) : starts[i] + sizes[i] * steps[i],
                     steps[i]);
  }
  return x;
}

Val strided_slice(const Call& call) {
  const Attributes& given = call.attributes;
  if (given.has("start")) return slice_by_sizes(call);
  if (!given.mentions("arg_axes")) fail_invalid("it has neither the attribute 'start' nor 'arg_axes'");
  const std::vector<int64_t> axes = given.integers("arg_axes");
  const std::vector<int64_t> starts = given.integers("arg_begin", axes.size());
  const std::vector<int64_t> ends = given.integers("arg_end", axes.size());
  const std::vector<int64_t> steps = given.integers("arg_strides", axes.size(), 1);
  Val x = call[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.rank());
    const bool is_whole_batch = call.batch && axis == 0 && ends[i] >= call.stated_input[0];
    x = python_slice(x, axis, starts[i], is_whole_batch ? x.dim(0) : ends[i], steps[i]);
  }
  return x;
}

// The padding is top, left, bottom and right, on the last two axes. The second operand is the fill.
Val import_pad(const Call& call) {
  const Val x = call[0];
  const std::vector<int64_t> pads = call.attributes.integers("padding", 4);
  if (const std::string mode = call.attributes.text("pad_mode", "constant"); mode != "constant")
    fail_unsupported("the pad_mode '{}' is not supported; pad with a constant", mode);
  const Shape none(normalize_axis(-2, x.rank()), 0);
  return pad(x, joined({none, {pads[0], pads[1]}}), joined({none, {pads[2], pads[3]}}),
             call.operands.size() > 1 ? cast(call[1], x.dtype())
                                      : scalar_like(x, call.attributes.real("pad_value", 0)));
}

}  // namespace

Operators shape_operators() {
  return {
      {"concatenate", SIZE_MAX, concatenate},
      {"expand_dims", 1, expand_dims},
      {"layout_transform", 1, layout_transform},
      {"nn.batch_flatten", 1, [](const Call& c) { return merge_axes(c[0], 1, c[0].rank()); }},
      {"nn.pad", 2, import_pad},
      {"reshape", 1, import_reshape},
      {"split", 1, import_split},
      {"squeeze", 1, import_squeeze},
      {"strided_slice", 1, strided_slice},
      {"transpose", 1, [](const Call& c) { return permute(c[0], c.attributes.integers("axes")); }},
  };
}

}  // namespace castiron::tvm
