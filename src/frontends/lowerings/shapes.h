// Reshaping, slicing and padding as source formats mean them. Axes are not negative.
#pragma once

#include "ir/math.h"

namespace castiron {

/// The extents of the axes from `first` up to `end`.
Shape extents(Val x, int first, int end);
Shape joined(std::initializer_list<Shape> parts);
/// Reshapes the axes from `first` up to `end` to `with`.
Val replace_axes(Val x, int first, int end, const Shape& with);
inline Val split_axis(Val x, int axis, const Shape& parts) { return replace_axes(x, axis, axis + 1, parts); }
/// Makes one axis of those from `first` up to `end`.
Val merge_axes(Val x, int first, int end);
inline Val flatten(Val x) { return merge_axes(x, 0, x.rank()); }
/// Removes the ascending `axes`, which have extent 1.
Val drop_axes(Val x, const std::vector<int>& axes);
/// The elements of `x` along `axis` of a tensor whose other `rank - 1` extents are 1.
Val along(Val x, int axis, int rank);
/// Gives `x` the extents `shape`, which the run checks it to have. `what` names it in errors.
Val expect_shape(Val x, const Shape& shape, std::string_view what);

/// In `target`, -1 is whatever is left, and 0 is the operand's own extent if `zero_copies`.
Val reshape_with_markers(Val x, Shape target, bool zero_copies);

/// Python's x[start:end:step] on one axis.
Val python_slice(Val x, int axis, const Dim& start, const Dim& end, const Dim& step);
/// Element `index` of an axis, which goes.
Val take(Val x, int axis, const Dim& index);
Val reverse(Val x, int axis);
std::vector<Val> split(Val x, int axis, const Shape& sizes);
/// Joins tensors of one shape along a new axis.
Val stack(std::vector<Val> parts, int axis);
Val tile(Val x, const Shape& repeats);
/// a, b becomes a, a, ..., b, b, ...
Val repeat_each(Val x, int axis, const Dim& count);

Val full(Builder& builder, const Shape& shape, double value, DType dtype);
/// start, start + step, ... up to but without `limit`. All are rank-0 tensors of one type.
Val arange(Val start, Val limit, Val step);

/// Pads with zeros if `fill` is empty.
Val pad_axis(Val x, int axis, const Dim& before, const Dim& after, Val fill = {});

/// kReflect does not repeat the outermost element, and kMirror does.
enum class Border : uint8_t { kEdge, kReflect, kMirror, kWrap };
/// Brings int64 positions into [0, extent).
Val fold_positions(Val positions, const Dim& extent, Border border);
/// Pads with the tensor's own elements. A negative amount crops first.
Val pad_with_border(Val x, const Shape& before, const Shape& after, Border border);

}  // namespace castiron
