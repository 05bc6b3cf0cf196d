#include "frontends/lowerings/list.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// Joins stacks along their first axis, padding the others to the largest extent.
Val join_stacks(std::vector<Val> stacks) {
  for (const Val stack : stacks) {
    if (stack.rank() != stacks[0].rank())
      fail_unsupported("a sequence that is used by run-time positions holds tensors of different ranks");
  }
  for (int axis = 1; axis < stacks[0].rank(); ++axis) {
    Dim largest = stacks[0].dim(axis);
    for (const Val stack : stacks) largest = max(largest, stack.dim(axis));
    for (Val& stack : stacks) stack = pad_axis(stack, axis, 0, largest - stack.dim(axis));
  }
  return concat(std::move(stacks), 0);
}

Val extents_row(Builder& builder, const Shape& shape) { return unsqueeze(builder.dim_values(shape), 0); }

// The value of every element, if `x` is a broadcast of a known one.
std::optional<Dim> common_value(Val x) {
  if (!x.node().is<op::Broadcast>() || product(x.operand(0).shape()) != 1) return std::nullopt;
  const std::optional<Shape> known = x.builder().known_dims(x.operand(0));
  return known ? std::optional(known->front()) : std::nullopt;
}

// The position counted from the start, which the run checks to be at most `last`.
Val checked_position(Val position, const Dim& length, const Dim& last) {
  Builder& builder = position.builder();
  const Dim place = builder.read_dims(position, {.name = "the position", .min = -kUnbounded, .opt = 0})[0];
  builder.require(is_less(-1, place + length) * is_less(place, last + 1),
                  "position {} is out of range for a sequence of {} tensors", {place, length});
  return builder.dim_value(place + is_less(place, 0) * length);
}

}  // namespace

List List::split(Val x, int axis, Val sizes) {
  Builder& builder = x.builder();
  const Symbol size{.name = "the size of a part", .opt = 1};
  if (sizes.dim(0).is_constant()) return List(castiron::split(x, axis, builder.read_dims(sizes, size)));
  if (const std::optional<Dim> each = common_value(sizes))
    return unstack(move_axis(split_axis(x, axis, {sizes.dim(0), *each}), axis, 0));
  const Dim total = builder.read_dims(reduce(Fn::kAdd, sizes, {0}), size)[0];
  builder.require(is_equal(total, x.dim(axis)), "the parts add up to {}, but the axis has {} elements",
                  {total, x.dim(axis)});
  const Dim largest = builder.read_dims(maximum(reduce(Fn::kMax, sizes, {0}), 0), size)[0];
  const Val places = unsqueeze(running_total(Fn::kAdd, sizes, 0, true, false), 1) + iota(builder, largest);
  const Val parts = gather(x, {fold_positions(places, x.dim(axis), Border::kEdge)}, axis, false);
  const Val is_split = equal(iota(builder, x.rank()), axis);
  List list(move_axis(parts, axis, 0), select(is_split, unsqueeze(sizes, 1), builder.dim_values(x.shape())));
  list.only_padded_axis_ = axis;
  return list;
}

std::optional<TensorType> List::item_type() const {
  if (is_packed()) return TensorType{stack_.dtype(), castiron::extents(stack_, 1, stack_.rank())};
  return items_.empty() ? std::nullopt : std::optional(items_[0].type());
}

List List::packed(Builder& builder, const std::optional<TensorType>& type) const {
  if (is_packed()) {
    const Shape shape = item_type()->shape;
    return extents_ ? *this
                    : List(stack_, broadcast_to(extents_row(builder, shape), {length(), count_of(shape)}));
  }
  if (items_.empty()) {
    if (!type) fail_invalid("the sequence is empty");
    return {full(builder, joined({{0}, type->shape}), 0, type->dtype),
            full(builder, {0, type->rank()}, 0, DType::kI64)};
  }
  std::vector<Val> stacks;
  std::vector<Val> rows;
  for (const Val item : items_) {
    stacks.push_back(unsqueeze(item, 0));
    rows.push_back(extents_row(builder, item.shape()));
  }
  const Val stack = join_stacks(stacks);
  return {stack, concat(rows, 0)};
}

std::optional<int64_t> List::known_position(Val position, int64_t last) const {
  if (is_packed() || !position.builder().is_constant(position)) return std::nullopt;
  return position.builder().known_dims(checked_position(position, length(), last))->front().value();
}

List List::gathered(Val indices) const {
  return {gather(stack_, {indices}, 0), gather(extents_, {indices}, 0)};
}

Val List::at(Val position) const {
  if (const auto known = known_position(position, std::ssize(items_) - 1)) return items_[*known];
  if (!is_packed()) {
    const auto like_first = [&](Val item) { return item.type() == items_[0].type(); };
    const List list = packed(position.builder());
    return (std::ranges::all_of(items_, like_first) ? List(list.stack_, {}) : list).at(position);
  }
  Val item = gather_axis(stack_, position, 0);
  if (!extents_) return item;
  const Val row = gather_axis(extents_, position, 0);
  for (int axis = 0; axis < item.rank(); ++axis) {
    if (only_padded_axis_.value_or(axis) != axis) continue;
    const Symbol size{.name = "the size of a sequence's tensor", .opt = item.dim(axis).opt()};
    item = slice(item, axis, 0, position.builder().read_dims(take(row, 0, axis), size)[0]);
  }
  return item;
}

List List::inserted(Val item, Val position) const {
  Builder& builder = item.builder();
  const std::optional<int64_t> known =
      position ? known_position(position, std::ssize(items_)) : std::ssize(items_);
  if (known && !is_packed()) {
    std::vector<Val> items = items_;
    items.insert(items.begin() + *known, item);
    return List(std::move(items));
  }
  const List old = packed(builder, item.type());
  const Val stack = join_stacks({old.stack_, unsqueeze(item, 0)});
  List appended(stack, concat({old.extents_, extents_row(builder, item.shape())}, 0));
  if (!position) return appended;
  const Val place = checked_position(position, length(), length());
  const Val indices = iota(builder, length() + 1);
  return appended.gathered(select(equal(indices, place), builder.dim_value(length()),
                                  indices - cast(less(place, indices), DType::kI64)));
}

List List::erased(Val position) const {
  if (const auto known = known_position(position, std::ssize(items_) - 1)) {
    std::vector<Val> items = items_;
    items.erase(items.begin() + *known);
    return List(std::move(items));
  }
  const Val place = checked_position(position, length(), length() - 1);
  const Val indices = iota(position.builder(), length() - 1);
  return packed(position.builder()).gathered(indices + cast(less_equal(place, indices), DType::kI64));
}

Val List::concatenated(int64_t axis, bool new_axis) const {
  if (length() == 0) fail_invalid("the sequence is empty");
  const int chosen = normalize_axis(axis, item_type()->rank() + (new_axis ? 1 : 0));
  if (!is_packed()) return new_axis ? castiron::stack(items_, chosen) : concat(items_, chosen);
  Builder& builder = stack_.builder();
  Val stack = stack_;
  // The items agree on the other axes, but a larger one may have been erased.
  for (int i = 0; extents_ && i + 1 < stack.rank(); ++i) {
    if (!new_axis && i == chosen) continue;
    const Val sizes = take(extents_, 1, i);
    const Symbol size{.name = "the size of a sequence's tensors", .opt = stack.dim(i + 1).opt()};
    const Dim most = builder.read_dims(maximum(reduce(Fn::kMax, sizes, {0}), 0), size)[0];
    const Dim least = builder.read_dims(reduce(Fn::kMin, sizes, {0}), size)[0];
    builder.require(1 - is_less(least, most), "the tensors to join have the extents {} and {}",
                    {least, most});
    stack = slice(stack, i + 1, 0, most);
  }
  stack = move_axis(stack, 0, chosen);
  if (new_axis) return stack;
  const Val merged = merge_axes(stack, chosen, chosen + 2);
  if (!extents_) return merged;
  const Val inside = less(iota(builder, stack.dim(chosen + 1), 1, 2), slice(extents_, 1, chosen, 1));
  return gather(merged, {true_positions(flatten(inside))}, chosen);
}

List List::captured_by(Nested& nested) const {
  List inside = *this;
  for (Val& item : inside.items_) item = nested.capture(item);
  if (stack_) inside.stack_ = nested.capture(stack_);
  if (extents_) inside.extents_ = nested.capture(extents_);
  return inside;
}

}  // namespace castiron
