#include "base/numeric.h"
#include "ir/infer.h"
#include "passes/simplify/rules.h"
#include "passes/view.h"

namespace castiron {
namespace {

// Narrows a slice of a Concat to the one part that holds it.
bool narrow_to_part(op::Slice& slice, Val& x) {
  const int axis = x.node().as<op::Concat>()->axis;
  const Dim first = slice.starts[axis];
  const Dim last = first + (slice.shape[axis] - 1) * slice.steps[axis];
  const bool rises = slice.steps[axis] > 0;
  Dim offset = 0;
  for (int i = 0; i < std::min(count_of(x.node().inputs), kMostSteps); ++i) {
    const Val part = x.operand(i);
    const Dim end = offset + part.dim(axis);
    if (surely_at_most(offset, rises ? first : last) && surely_at_most((rises ? last : first) + 1, end)) {
      Shape joined = part.shape();
      joined[axis] = x.dim(axis);
      if (joined != x.shape()) return false;
      slice.starts[axis] = first - offset;
      x = part;
      return true;
    }
    offset = end;
  }
  return false;
}

Val collapse(const Op& op, Val x) {
  const TensorType type = x.type();
  const TensorType* operand = &type;
  const Shape shape = infer_types(op, {&operand, 1})[0].shape;
  if (AxisView view(x); view.append(op, shape)) return view.emit();
  // These hold even where the extents cannot be related.
  if (std::holds_alternative<op::Reshape>(op))
    return reshape_unchecked(x.node().is<op::Reshape>() ? x.operand(0) : x, shape);
  if (std::holds_alternative<op::Broadcast>(op))
    return broadcast_unchecked(x.node().is<op::Broadcast>() ? x.operand(0) : x, shape);
  return x.builder().add(op, {x});
}

}  // namespace

Val simplify_view(const Op& op, Val x) {
  if (std::holds_alternative<op::Slice>(op) && x.node().is<op::Concat>()) {
    if (op::Slice slice = std::get<op::Slice>(op); narrow_to_part(slice, x)) return collapse(slice, x);
  }
  return collapse(op, x);
}

}  // namespace castiron
