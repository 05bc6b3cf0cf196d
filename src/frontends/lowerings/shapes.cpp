#include "frontends/lowerings/shapes.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/formulas.h"

namespace castiron {
namespace {

// Only a value that is fed at run time can be -1.
bool may_be_marker(const Dim& dim) { return dim.symbol() != nullptr && dim.range().min < 0; }

// Whether a formula is computed from the extents of `x` alone.
bool follows_from(const Dim& dim, Val x) {
  const Dim count = product(x.shape());
  return !dim.is_constant() && std::ranges::all_of(dim.symbols(), [&](const Dim& each) {
    return count.depends_on(each.symbol()->id);
  });
}

// An extent that follows from those of `x` is 0 when `x` is empty. Were its formula to copy an extent then,
// no later pass could tell which axes are equal. So it stays 0, as the exporting framework meant it, and the
// run fails in the rare case that the copy would give another shape that is valid too.
void require_no_copied_zero(Val x, const Shape& target) {
  Dim differs = 0;
  Dim copied = 1;
  for (int axis = 0; axis < count_of(target); ++axis) {
    const Dim& dim = target[axis];
    const bool stays = axis < x.rank() && dim != x.dim(axis) && !may_be_marker(dim) && follows_from(dim, x);
    const Dim copy = stays ? is_equal(dim, 0) * x.dim(axis) : 0;
    differs = max(differs, copy);
    if (dim != -1) copied = copied * max(dim, copy);
  }
  const Dim is_valid = contains(target, Dim(-1)) ? is_less(0, copied) : is_equal(copied, product(x.shape()));
  x.builder().require(is_equal(min(differs, is_valid), 0),
                      "the input is empty, so a 0 in the new shape would copy an extent of {}; export the "
                      "model with allowzero=1",
                      {differs});
}

// Exporters write "to the end" as the limit of int32 or of int64.
bool is_far(const Dim& bound, const Dim& extent) {
  if (!bound.is_constant()) return false;
  const int64_t far = extent.is_constant() ? kUnbounded : INT32_MAX;
  return bound.value() >= far || bound.value() <= -far;
}

// A slice bound as a position, counted from the end if it is negative, and clamped to [least, most].
// A bound that can only make the slice empty by being too large needs no `most`, for shorter formulas.
Dim slice_position(const Dim& bound, const Dim& extent, int64_t least, const std::optional<Dim>& most) {
  if (is_far(bound, extent)) return bound.value() < 0 ? least : most.value_or(extent);
  if (bound == extent) return most.value_or(extent);
  if (bound == 0 && most == extent) return 0;
  return select(is_less(bound, 0), max(bound + extent, least), most ? min(bound, *most) : bound);
}

// A step that is known only at run time makes no view.
Val slice_by_gather(Val x, int axis, const Dim& start, const Dim& end, const Dim& step) {
  Builder& builder = x.builder();
  const Dim extent = x.dim(axis);
  const Dim backwards = is_less(step, 0);
  const Dim first = min(slice_position(start, extent, 0, extent), extent - backwards);
  const Dim last = max(slice_position(end, extent, -1, extent), -backwards);
  const Dim count = max(ceil_div((last - first) * (1 - 2 * backwards), max(max(step, -step), 1)), 0);
  return gather(x, {iota(builder, count) * builder.dim_value(step) + builder.dim_value(first)}, axis, false);
}

}  // namespace

Shape extents(Val x, int first, int end) {
  const Shape shape = x.shape();
  if (first < 0 || first > end || end > x.rank())
    fail_invalid("the shape {} has too few axes", to_string(shape));
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

Val replace_axes(Val x, int first, int end, const Shape& with) {
  return reshape(x, joined({extents(x, 0, first), with, extents(x, end, x.rank())}));
}

Val merge_axes(Val x, int first, int end) {
  return replace_axes(x, first, end, {product(extents(x, first, end))});
}

Val drop_axes(Val x, const std::vector<int>& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(axes, axis)) {
      x.builder().require(is_equal(x.dim(axis), 1), "cannot squeeze an axis of extent {}", {x.dim(axis)});
    } else {
      shape.push_back(x.dim(axis));
    }
  }
  return axes.empty() ? x : x.builder().add(op::Reshape{shape}, {x});
}

Val along(Val x, int axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = product(x.shape());
  return reshape(x, shape);
}

Val expect_shape(Val x, const Shape& shape, std::string_view what) {
  for (int axis = 0; axis < std::max(x.rank(), count_of(shape)); ++axis) {
    if (x.rank() != count_of(shape) || is_equal(x.dim(axis), shape[axis]) == 0)
      fail_invalid("{} must have shape {}, not {}", what, to_string(shape), to_string(x.shape()));
    x.builder().require(is_equal(x.dim(axis), shape[axis]),
                        fmt::format("{} must have extent {{}} on axis {}, not {{}}", what, axis),
                        {shape[axis], x.dim(axis)});
  }
  return x.shape() == shape ? x : x.builder().add(op::Reshape{shape}, {x});
}

Val reshape_with_markers(Val x, Shape target, bool zero_copies) {
  if (std::ranges::count(target, Dim(-1)) > 1)
    fail_invalid("the shape {} has more than one -1", to_string(target));
  const Shape given = target;
  Dim known = 1;
  for (int axis = 0; axis < count_of(target); ++axis) {
    Dim& dim = target[axis];
    if (zero_copies && (dim == 0 || (axis < x.rank() && (may_be_marker(dim) || !follows_from(dim, x)))))
      dim = dim + is_equal(dim, 0) * x.dim(axis);
    if (dim != -1) known = known * (may_be_marker(given[axis]) ? max(dim, -dim) : dim);
  }
  if (zero_copies) require_no_copied_zero(x, target);
  const Dim rest = floor_div(product(x.shape()), known);
  for (int axis = 0; axis < count_of(target); ++axis) {
    if (given[axis] == -1) target[axis] = rest;
    if (may_be_marker(given[axis])) target[axis] = max(max(target[axis], 0), is_less(given[axis], 0) * rest);
  }
  if (is_equal(product(target), product(x.shape())) == 0)
    fail_invalid("cannot reshape {} to {}", to_string(x.shape()), to_string(given));
  return reshape(x, std::move(target));
}

Val python_slice(Val x, int axis, const Dim& start, const Dim& end, const Dim& given_step) {
  x.builder().require(1 - is_equal(given_step, 0), "a slice step cannot be 0");
  if (!given_step.is_constant()) return slice_by_gather(x, axis, start, end, given_step);
  const int64_t step = std::clamp(given_step.value(), -kUnbounded, kUnbounded);
  const Dim extent = x.dim(axis);
  if (step < 0) {
    const Dim first = min(slice_position(start, extent, 0, extent - 1), extent - 1);
    const Dim length = first - slice_position(end, extent, -1, std::nullopt);
    return slice(x, axis, first, ceil_div(length == extent ? length : max(length, 0), -step), step);
  }
  const Dim first = slice_position(start, extent, 0, std::nullopt);
  const Dim last = slice_position(end, extent, 0, extent);
  Dim length = first == 0 ? last : max(last - first, 0);
  if (last == extent && start.is_constant() && start.value() < 0 && first != 0) length = min(extent, -start);
  return slice(x, axis, length == 0 ? 0 : first, ceil_div(length, step), step);
}

Val take(Val x, int axis, const Dim& index) {
  const Dim extent = x.dim(axis);
  x.builder().require(is_less(index, extent) * is_less(-1, index + extent),
                      "index {} is out of range for an axis of {} elements", {index, extent});
  return squeeze(slice(x, axis, index + is_less(index, 0) * extent, 1), axis);
}

Val reverse(Val x, int axis) {
  return x.dim(axis) == 1 ? x : slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

std::vector<Val> split(Val x, int axis, const Shape& sizes) {
  Shape starts{0};
  for (const Dim& size : sizes) starts.push_back(starts.back() + size);
  x.builder().require(is_equal(starts.back(), x.dim(axis)),
                      "the parts add up to {}, but the axis has {} elements", {starts.back(), x.dim(axis)});
  std::vector<Val> parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(slice(x, axis, starts[i], sizes[i]));
  return parts;
}

Val stack(std::vector<Val> parts, int axis) {
  for (Val& part : parts) part = unsqueeze(part, axis);
  return concat(std::move(parts), axis);
}

Val tile(Val x, const Shape& repeats) {
  if (count_of(repeats) != x.rank())
    fail_invalid("{} repeats do not fit the shape {}", repeats.size(), to_string(x.shape()));
  Shape spread;
  Shape repeated;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1 && x.dim(axis) != 1) {
      spread.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    spread.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis) == 1 ? repeats[axis] : x.dim(axis));
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast_to(reshape(x, spread), repeated), result);
}

Val repeat_each(Val x, int axis, const Dim& count) {
  if (count == 1) return x;
  const Shape shape = joined({extents(x, 0, axis + 1), {count}, extents(x, axis + 1, x.rank())});
  return merge_axes(broadcast_to(unsqueeze(x, axis + 1), shape), axis, axis + 2);
}

Val full(Builder& builder, const Shape& shape, double value, DType dtype) {
  return broadcast_to(builder.scalar(value, dtype), shape);
}

Val arange(Val start, Val limit, Val step) {
  constexpr int64_t kOptExtent = 128;
  Builder& builder = start.builder();
  const std::optional<Dim> first = whole_formula(start);
  const std::optional<Dim> end = whole_formula(limit);
  const std::optional<Dim> stride = whole_formula(step);
  if (stride == 0) fail_invalid("the step of a range cannot be 0");
  const DType wide = register_type(start.dtype());
  Dim count;
  if (first && end && stride && stride->is_constant()) {
    const Dim sign = stride->value() < 0 ? -1 : 1;
    count = max(ceil_div((*end - *first) * sign, *stride * sign), 0);
  } else {
    const Val steps =
        map(Fn::kCeil, cast(cast(limit, wide) - cast(start, wide), DType::kF64) / cast(step, DType::kF64));
    count = builder.read_dims(cast(maximum(steps, 0), DType::kI64),
                              {.name = "the length of the range", .opt = kOptExtent})[0];
  }
  Val values = cast(iota(builder, count), wide);
  if (stride != 1) values = values * cast(step, wide);
  return cast(first == 0 ? values : values + cast(start, wide), start.dtype());
}

Val pad_axis(Val x, int axis, const Dim& before, const Dim& after, Val fill) {
  Shape befores(x.rank(), 0);
  Shape afters(x.rank(), 0);
  befores.at(axis) = before;
  afters.at(axis) = after;
  return pad(x, befores, afters, fill ? fill : scalar_like(x, 0));
}

Val fold_positions(Val positions, const Dim& extent, Border border) {
  const auto value = [&](const Dim& dim) { return dim_like(positions, dim); };
  if (border == Border::kEdge) return minimum(maximum(positions, 0), value(extent - 1));
  if (border == Border::kWrap) return floor_mod(positions, value(extent));
  const Dim period = border == Border::kMirror ? 2 * extent : max(2 * extent - 2, 1);
  const Val phase = floor_mod(positions, value(period));
  return minimum(phase, value(border == Border::kMirror ? period - 1 : period) - phase);
}

Val pad_with_border(Val x, const Shape& before, const Shape& after, Border border) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Dim count = before[axis] + x.dim(axis) + after[axis];
    x = pad_axis(x, axis, min(before[axis], 0), min(after[axis], 0));
    const Val positions = iota(x.builder(), count) - x.builder().dim_value(max(before[axis], 0));
    x = gather(x, {fold_positions(positions, x.dim(axis), border)}, axis, false);
  }
  return x;
}

}  // namespace castiron
