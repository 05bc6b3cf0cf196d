// Indices that count evenly, and the Gathers that they make views.
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "passes/simplify/rules.h"

namespace castiron {
namespace {

using MaybeSequence = std::optional<Sequence>;

// Keeps the arithmetic on starts and steps far from overflow.
bool is_modest(int64_t value) { return value > -(int64_t{1} << 30) && value < int64_t{1} << 30; }

MaybeSequence literal_sequence(Expr x) {
  constexpr int64_t kMostRead = 1 << 16;
  const std::vector<int64_t> shape = static_shape(x.shape()).value();
  if (element_count(shape) == 0 || element_count(shape) > kMostRead) return std::nullopt;
  const std::vector<int64_t> values = to_ints(literal_of(x));
  if (!std::ranges::all_of(values, is_modest)) return std::nullopt;
  const std::vector<int64_t> strides = dense_strides(shape);
  Sequence found{values[0]};
  for (int axis = 0; axis < count_of(shape) && found.step == 0; ++axis) {
    if (shape[axis] > 1) found = {values[0], values[strides[axis]] - values[0], axis};
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t position = found.step == 0 ? 0 : i / strides[found.axis] % shape[found.axis];
    if (values[i] != values[0] + found.step * position) return std::nullopt;
  }
  return found;
}

MaybeSequence through_view(Expr view, Sequence inner) {
  if (inner.step == 0) return inner;
  const Shape& before = view[0].shape();
  if (const auto* slice = view.as<op::Slice>()) {
    if (!is_modest(slice->steps[inner.axis])) return std::nullopt;
    return Sequence{inner.start + slice->starts[inner.axis] * inner.step,
                    inner.step * slice->steps[inner.axis], inner.axis};
  }
  const Dim outer = product(std::span(before).first(inner.axis));
  const Dim stride = product(std::span(before).subspan(inner.axis + 1));
  const std::span<const Dim> after = view.shape();
  for (int axis = 0; axis < view.rank(); ++axis) {
    const bool is_same_axis =
        view.is<op::Transpose>() ? view.as<op::Transpose>()->permutation[axis] == inner.axis
        : view.is<op::Reshape>()
            ? product(after.first(axis)) == outer && product(after.subspan(axis + 1)) == stride
            : view.is<op::Broadcast>() && axis == inner.axis;
    if (is_same_axis && after[axis] == before[inner.axis]) return Sequence{inner.start, inner.step, axis};
  }
  return std::nullopt;
}

MaybeSequence combine(Fn fn, Sequence a, Sequence b) {
  if (fn == Fn::kMul) {
    if (b.step != 0) std::swap(a, b);
    if (b.step != 0 || !b.start.is_constant() || !is_modest(b.start.value())) return std::nullopt;
    return Sequence{a.start * b.start, a.step * b.start.value(), a.axis};
  }
  if (a.step != 0 && b.step != 0 && a.axis != b.axis) return std::nullopt;
  const int64_t sign = fn == Fn::kSub ? -1 : 1;
  return Sequence{a.start + sign * b.start, a.step + sign * b.step, a.step != 0 ? a.axis : b.axis};
}

MaybeSequence find_sequence(Expr x, int& budget) {
  if (--budget < 0) return std::nullopt;
  MaybeSequence found;
  if (x.is<op::Iota>()) {
    found = {0, 1, 0};
  } else if (is_literal(x)) {
    found = literal_sequence(x);
  } else if (const auto* dims = x.as<op::DimValue>()) {
    if (dims->elements.size() == 1) found = Sequence{dims->elements[0]};
  } else if (x.node().is_view()) {
    if (const MaybeSequence inner = find_sequence(x[0], budget)) found = through_view(x, *inner);
  } else if (x.is(Fn::kAdd) || x.is(Fn::kSub) || x.is(Fn::kMul)) {
    const MaybeSequence a = find_sequence(x[0], budget);
    const MaybeSequence b = a ? find_sequence(x[1], budget) : std::nullopt;
    if (b) found = combine(x.as<op::Map>()->fn, *a, *b);
  }
  return found && is_modest(found->step) && is_modest(found->start.constant_term()) ? found : std::nullopt;
}

// The slice that a Gather reads, and for each axis of its indices the sliced axis that it runs along, or -1.
struct Selection {
  op::Slice slice;
  std::vector<int> runs_along;
  std::vector<op::Require> checks;
};

bool select_axis(Selection& selection, int axis, Expr index, bool wraps) {
  MaybeSequence sequence = as_sequence(index);
  if (!sequence) return false;
  const Dim extent = selection.slice.shape[axis];
  if (wraps && sequence->bounds(index.shape()).second.range().max < 0)
    sequence->start = sequence->start + extent;
  else if (wraps && sequence->bounds(index.shape()).first.range().min < 0)
    return false;
  const auto [least, greatest] = sequence->bounds(index.shape());
  const Dim count = sequence->step == 0 ? Dim(1) : index.shape()[sequence->axis];
  const Dim fits = max(is_less(-1, least) * is_less(greatest, extent), is_less(count, 1));
  if (fits == 0) return false;
  if (sequence->step != 0) {
    if (selection.runs_along[sequence->axis] >= 0) return false;
    selection.runs_along[sequence->axis] = axis;
    selection.slice.steps[axis] = sequence->step;
  }
  selection.slice.starts[axis] = sequence->start;
  selection.slice.shape[axis] = count;
  selection.checks.push_back(
      {fits, "the indices {} to {} are out of range for an axis of {} elements", {least, greatest, extent}});
  return true;
}

}  // namespace

std::pair<Dim, Dim> Sequence::bounds(const Shape& shape) const {
  const Dim last = step == 0 ? start : start + (shape[axis] - 1) * step;
  return step < 0 ? std::pair(last, start) : std::pair(start, last);
}

std::optional<Sequence> as_sequence(Expr x) {
  int budget = 3 * kMostSteps;
  return x.dtype() == DType::kI64 ? find_sequence(x, budget) : std::nullopt;
}

Val gather_as_view(const op::Gather& op, std::span<const Val> operands) {
  const Val data = operands[0];
  const Shape indexed = operands[1].shape();
  const int end = op.axis + count_of(operands) - 1;
  Selection selection{{Shape(data.rank(), 0), std::vector<int64_t>(data.rank(), 1), data.shape()},
                      std::vector<int>(indexed.size(), -1)};
  for (int axis = op.axis; axis < end; ++axis) {
    if (!select_axis(selection, axis, operands[axis - op.axis + 1], op.wraps)) return {};
  }
  // A Gather of no indices is valid even on an empty axis, where a slice of one element is not.
  const bool may_fail = std::ranges::any_of(
      selection.checks, [](const op::Require& check) { return check.condition.range().min < 1; });
  Shape narrow = selection.slice.shape;
  Shape wide = narrow;
  Shape spread;
  std::vector<int> permutation;
  for (int axis = 0; axis < end; ++axis) {
    if (!contains(selection.runs_along, axis)) permutation.push_back(axis);
  }
  for (size_t i = 0; i < indexed.size(); ++i) {
    const int along = selection.runs_along[i];
    if (along < 0 && may_fail && indexed[i].range().min < 1) return {};
    if (along >= 0) permutation.push_back(along);
    spread.push_back(along >= 0 ? indexed[i] : 1);
  }
  for (int axis = end; axis < data.rank(); ++axis) permutation.push_back(axis);
  narrow.insert(narrow.erase(narrow.begin() + op.axis, narrow.begin() + end), spread.begin(), spread.end());
  wide.insert(wide.erase(wide.begin() + op.axis, wide.begin() + end), indexed.begin(), indexed.end());

  for (const op::Require& check : selection.checks)
    data.builder().require(check.condition, check.message, check.shown);
  Val x = data;
  for (const Op& view : std::initializer_list<Op>{selection.slice, op::Transpose{permutation},
                                                  op::Reshape{narrow}, op::Broadcast{wide}}) {
    x = add_simplified(view, {x});
  }
  return x;
}

}  // namespace castiron
