#include "frontends/pytorch/variable.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"

namespace castiron::pytorch {
namespace {

// `whole` with the elements that `cut` takes from it replaced by `part`. Empty if it leaves gaps.
Val with_slice(Val whole, const op::Slice& cut, Val part, int axis = 0) {
  if (axis == whole.rank()) return part;
  if (cut.steps[axis] != 1) return {};
  const Dim& start = cut.starts[axis];
  const Dim end = start + cut.shape[axis];
  const Val middle = with_slice(slice(whole, axis, start, cut.shape[axis]), cut, part, axis + 1);
  if (!middle || cut.shape[axis] == whole.dim(axis)) return middle;
  if (cut.shape[axis] == 0) return whole;
  return concat({slice(whole, axis, 0, start), middle, slice(whole, axis, end, whole.dim(axis) - end)}, axis);
}

// Undoes the nodes between `base` and `view` one by one. Empty if one has no simple inverse.
Val with_view(Val base, Val view, Val part) {
  for (; part && view != base; view = view.operand(0)) {
    const Op op = view.node().op;
    if (std::holds_alternative<op::Reshape>(op)) {
      part = reshape(part, view.operand(0).shape());
    } else if (const auto* moved = std::get_if<op::Transpose>(&op)) {
      std::vector<int> inverse(part.rank());
      for (int axis = 0; axis < part.rank(); ++axis) inverse[moved->permutation[axis]] = axis;
      part = transpose(part, inverse);
    } else if (const auto* cut = std::get_if<op::Slice>(&op)) {
      part = with_slice(view.operand(0), *cut, part);
    } else {
      return {};
    }
  }
  return part;
}

// The sizes of the runs of axes that are evenly spaced in memory, as running products.
std::vector<double> run_boundaries(const StatedTensor& tensor) {
  std::vector<double> boundaries;
  double count = 1;
  double expected = -1;
  for (int axis = count_of(tensor.sizes) - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(tensor.sizes[axis].example);
    const auto stride = static_cast<double>(tensor.strides[axis].example);
    if (size == 1 || size < 0) continue;
    if (stride >= 0 && expected >= 0 && stride != expected) boundaries.push_back(count);
    count *= size;
    expected = stride * size;
  }
  return boundaries;
}

}  // namespace

Variable::Variable(std::shared_ptr<Variable> base, View view, Val value)
    : base_(std::move(base)),
      view_(std::move(view)),
      value_(value),
      base_value_(base_->read()),
      depth_(base_->depth_ + 1) {
  if (depth_ > limits::kViews)
    fail_unsupported("it is a view of views, over {} deep; clone() one of them", limits::kViews);
}

// NOLINTNEXTLINE(misc-no-recursion): the constructor bounds the depth.
Val Variable::read() {
  if (base_ && base_->read() != base_value_) {
    base_value_ = base_->read();
    value_ = expect_shape(view_(base_value_), value_.shape(), "a view");
  }
  return value_;
}

// NOLINTNEXTLINE(misc-no-recursion)
void Variable::write(Val value) {
  value = cast(expect_shape(value, value_.shape(), "what is written in place"), value_.dtype());
  was_written_ = true;
  if (base_) {
    const Val whole = base_->read();
    if (whole.dtype() != value.dtype()) fail_unsupported("it writes to a view of another type; clone() that");
    Val written = with_view(whole, view_(whole), value);
    if (!written) {
      const Val places = view_(reshape(iota(whole.builder(), product(whole.shape())), whole.shape()));
      written = reshape(scatter(flatten(whole), value, {places}, 0), whole.shape());
    }
    base_->write(written);
    base_value_ = base_->read();
  }
  value_ = value;
}

// A view's axes cannot span two runs.
bool reshape_is_view(const StatedTensor& from, const StatedTensor& to) {
  std::vector<double> counts{1};
  for (auto size = to.sizes.rbegin(); size != to.sizes.rend(); ++size)
    counts.push_back(counts.back() * static_cast<double>(std::abs(size->example)));
  return std::ranges::all_of(run_boundaries(from), [&](double count) { return contains(counts, count); });
}

}  // namespace castiron::pytorch
