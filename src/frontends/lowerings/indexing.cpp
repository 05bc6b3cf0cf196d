#include "frontends/lowerings/indexing.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// One index for each axis of `data`: `indices` on `axis`, and the element's own position on the others.
std::vector<Val> element_indices(Val data, Val indices, int axis) {
  if (indices.rank() != data.rank())
    fail_invalid("indices of shape {} do not fit data of shape {}", to_string(indices.shape()),
                 to_string(data.shape()));
  std::vector<Val> all;
  for (int i = 0; i < data.rank(); ++i)
    all.push_back(i == axis ? indices : iota(data.builder(), indices.dim(i), i, data.rank()));
  return all;
}

std::vector<Val> coordinates(Val indices) {
  if (!indices.dim(-1).is_constant())
    fail_unsupported(
        "the last axis of the indices is dynamic, but ranks are fixed in a plan; fix it with --shape");
  if (indices.dim(-1) == 0) fail_unsupported("the indices hold no coordinates");
  std::vector<Val> all;
  for (int64_t i = 0; i < indices.dim(-1).value(); ++i) all.push_back(take(indices, indices.rank() - 1, i));
  return all;
}

Val ascending_order(Val keys) { return top_k(keys, 0, keys.dim(0), false).second; }

// The inverse of a permutation.
Val inverted(Val order) { return scatter(order, iota(order.builder(), order.dim(0)), {order}, 0); }

}  // namespace

Val gather_axis(Val data, Val indices, int axis) {
  if (product(indices.shape()) == 1 && is_integer(indices.dtype())) {
    if (const std::optional<Shape> known = data.builder().known_dims(indices))
      return replace_axes(take(data, axis, known->front()), axis, axis, indices.shape());
  }
  return gather(data, {indices}, axis);
}

Val gather_elements(Val data, Val indices, int axis) {
  return gather(data, element_indices(data, indices, axis), 0);
}

Val scatter_elements(Val data, Val indices, Val updates, int axis, std::optional<Fn> combine) {
  // PyTorch lets the updates be larger than the indices, and exports them so.
  for (int i = 0; i < std::min(updates.rank(), indices.rank()); ++i) {
    if (is_less(indices.dim(i), updates.dim(i)) == 1) updates = slice(updates, i, 0, indices.dim(i));
  }
  return scatter(data, updates, element_indices(data, indices, axis), 0, combine);
}

Val gather_nd(Val data, Val indices, int batch_axes) {
  std::vector<Val> all;
  for (int axis = 0; axis < batch_axes; ++axis) {
    normalize_axis(axis, indices.rank() - 1);
    all.push_back(iota(data.builder(), indices.dim(axis), axis, indices.rank() - 1));
  }
  for (const Val index : coordinates(indices)) all.push_back(index);
  return gather(data, all, 0);
}

Val scatter_nd(Val data, Val indices, Val updates, std::optional<Fn> combine) {
  return scatter(data, updates, coordinates(indices), 0, combine);
}

Val place_rows(Val rows, Val places, const Dim& count) {
  Builder& builder = rows.builder();
  const Val winners = scatter(full(builder, {count}, 0, DType::kI64), iota(builder, places.dim(0)) + 1,
                              {places}, 0, Fn::kMax);
  return gather(pad_axis(rows, 0, 1, 0), {winners}, 0);
}

Val diagonal_of(Val matrices, int64_t offset) {
  const Dim row = std::max<int64_t>(-offset, 0);
  const Dim column = std::max<int64_t>(offset, 0);
  const Val steps = iota(matrices.builder(), max(min(matrices.dim(-2) - row, matrices.dim(-1) - column), 0));
  return gather(matrices, {steps + dim_like(steps, row), steps + dim_like(steps, column)}, -2, false);
}

Val reverse_prefixes(Val x, Val lengths) {
  const Val time = iota(x.builder(), x.dim(0), 0, 2);
  const Val length = expect_shape(cast(lengths, DType::kI64), {x.dim(1)}, "the lengths");
  return gather(x, {select(less(time, length), length - 1 - time, time), iota(x.builder(), x.dim(1))}, 0,
                false);
}

Val one_hot(Val indices, const Dim& depth, int axis) {
  return equal(unsqueeze(cast(indices, DType::kI64), axis),
               iota(indices.builder(), depth, axis, indices.rank() + 1));
}

Val true_positions(Val mask) {
  Builder& builder = mask.builder();
  const Dim size = mask.dim(0);
  const Val ones = cast(mask, DType::kI64);
  const Symbol bounds{.name = "the count of selected elements",
                      .max = std::clamp<int64_t>(size.range().max, 0, kUnbounded),
                      .opt = ceil_div(size.opt(), int64_t{2})};
  const Dim count = builder.read_dims(reduce(Fn::kAdd, ones, {0}), bounds)[0];
  // The elements that are not selected all land in one spare place at the end.
  const Val places = select(mask, scan(Fn::kAdd, ones, 0) - 1, builder.dim_value(count));
  return slice(scatter(full(builder, {count + 1}, 0, DType::kI64), iota(builder, size), {places}, 0), 0, 0,
               count);
}

std::vector<Val> unravel(Val positions, const Shape& shape) {
  std::vector<Val> all(shape.size(), positions);
  for (int axis = count_of(shape) - 1; axis > 0; --axis) {
    const Val extent = dim_like(positions, shape[axis]);
    all[axis - 1] = all[axis] / extent;
    all[axis] = map(Fn::kRem, all[axis], extent);
  }
  return all;
}

Val nonzero(Val x) {
  const Val positions = true_positions(cast(flatten(x), DType::kBool));
  if (x.rank() == 0) return full(x.builder(), {0, positions.dim(0)}, 0, DType::kI64);
  return stack(unravel(positions, x.shape()), 0);
}

Unique unique(Val x, int axis, bool sorted) {
  Builder& builder = x.builder();
  const Val rows = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Dim size = rows.dim(0);
  if (!rows.dim(1).is_constant())
    fail_unsupported("the slices to compare have a dynamic size; fix it with --shape");
  // Stable sorts, from the last column to the first, give the lexicographic order.
  Val order = iota(builder, size);
  for (int64_t column = rows.dim(1).value() - 1; column >= 0; --column)
    order = gather(order, {ascending_order(gather(take(rows, 1, column), {order}, 0))}, 0);
  const Val ordered = gather(rows, {order}, 0);
  const Val differs = reduce(Fn::kMax, ~equal(ordered, pad_axis(ordered, 0, 1, -1)), {1});
  const Val opens_run = flatten(differs) | equal(iota(builder, size), 0);
  const Val starts = true_positions(opens_run);
  Unique result;
  result.first_positions = gather(order, {starts}, 0);
  result.inverse = gather(scan(Fn::kAdd, cast(opens_run, DType::kI64), 0) - 1, {inverted(order)}, 0);
  result.counts = pad_axis(starts, 0, -1, 1, builder.dim_value(size)) - starts;
  if (!sorted) {
    const Val by_appearance = ascending_order(result.first_positions);
    result.first_positions = gather(result.first_positions, {by_appearance}, 0);
    result.inverse = gather(inverted(by_appearance), {result.inverse}, 0);
    result.counts = gather(result.counts, {by_appearance}, 0);
  }
  result.values = gather(x, {result.first_positions}, axis);
  return result;
}

}  // namespace castiron
