#include "frontends/lowerings/linear_algebra.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

/// A letter, or the place of an ellipsis's axis counted from its end: -1, -2, ...
using Labels = std::vector<int>;

struct Labeled {
  Val value;
  Labels labels;

  int axis_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  Shape extents_of(const Labels& chosen) const {
    Shape shape;
    for (const int label : chosen) shape.push_back(value.dim(axis_of(label)));
    return shape;
  }
  Val arranged(const Labels& order) const {
    std::vector<int> permutation;
    for (const int label : order) permutation.push_back(axis_of(label));
    return transpose(value, permutation);
  }
};

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int letter_count(std::string_view term) {
  return static_cast<int>(term.size() - std::ranges::count(term, '.'));
}

Labels parse_term(std::string_view term, int ellipsis_rank) {
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i).starts_with("...")) {
      labels = labels + axis_range(-ellipsis_rank, 0);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail_invalid("the equation has the unexpected character '{}'", term[i]);
    }
  }
  return labels;
}

Labels implicit_output(const std::vector<Labeled>& operands) {
  std::map<int, int> counts;
  for (const Labeled& operand : operands) {
    for (const int label : operand.labels) ++counts[label];
  }
  Labels output;
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  return output;
}

// A label that one operand repeats takes a diagonal.
Labeled take_diagonals(Labeled x) {
  for (int axis = count_of(x.labels) - 1; axis > 0; --axis) {
    const int first = x.axis_of(x.labels[axis]);
    if (first == axis) continue;
    const Val adjacent = move_axis(x.value, axis, first + 1);
    const auto along_axis = [&](int i) { return iota(adjacent.builder(), adjacent.dim(i)); };
    x.value = gather(adjacent, {along_axis(first), along_axis(first + 1)}, first);
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

Labeled sum_all_but(const Labeled& x, const Labels& kept) {
  std::vector<int> axes;
  Labels labels;
  for (int axis = 0; axis < count_of(x.labels); ++axis)
    contains(kept, x.labels[axis]) ? labels.push_back(x.labels[axis]) : axes.push_back(axis);
  return {drop_axes(reduce(Fn::kAdd, x.value, axes), axes), labels};
}

Labeled contract(Labeled a, Labeled b, const Labels& kept) {
  a = sum_all_but(a, kept + b.labels);
  b = sum_all_but(b, kept + a.labels);
  Labels batch;
  Labels rows;
  Labels depth;
  Labels columns = b.labels;
  for (const int label : a.labels)
    (!contains(b.labels, label) ? rows : contains(kept, label) ? batch : depth).push_back(label);
  std::erase_if(columns, [&](int label) { return contains(a.labels, label); });
  const Shape summed = broadcast_shapes(a.value.builder(), a.extents_of(depth), b.extents_of(depth));
  const auto matrix = [&](const Labeled& x, const Labels& order, const Shape& outer, const Shape& inner) {
    const Val whole = broadcast_to(x.arranged(batch + order), joined({x.extents_of(batch), outer, inner}));
    return reshape(whole, joined({x.extents_of(batch), {product(outer), product(inner)}}));
  };
  const Val left = matrix(a, rows + depth, a.extents_of(rows), summed);
  const Val right = matrix(b, depth + columns, summed, b.extents_of(columns));
  const Val result = product(summed) == 1 ? left * right : matmul(left, right);
  return {replace_axes(result, count_of(batch), result.rank(),
                       joined({a.extents_of(rows), b.extents_of(columns)})),
          batch + rows + columns};
}

}  // namespace

Val einsum(std::string_view equation, const std::vector<Val>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands))
    fail_invalid("the equation '{}' does not have {} operands", equation, operands.size());
  std::vector<Labeled> labeled;
  int ellipsis_rank = 0;
  Labels present;
  for (const Val operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    labeled.push_back({operand, parse_term(term, operand.rank() - letter_count(term))});
    if (count_of(labeled.back().labels) != operand.rank())
      fail_invalid("the term '{}' does not fit the shape {}", term, to_string(operand.shape()));
    ellipsis_rank = std::max(ellipsis_rank, operand.rank() - letter_count(term));
    present = present + labeled.back().labels;
  }
  const Labels output = arrow == std::string::npos ? implicit_output(labeled)
                                                   : parse_term(text.substr(arrow + 2), ellipsis_rank);
  for (const int label : output) {
    if (!contains(present, label) || std::ranges::count(output, label) > 1)
      fail_invalid("the result of '{}' has a label that is repeated, or is in no operand", equation);
  }
  Labeled result = take_diagonals(labeled[0]);
  for (size_t i = 1; i < labeled.size(); ++i) {
    Labels kept = output;
    for (size_t later = i + 1; later < labeled.size(); ++later) kept = kept + labeled[later].labels;
    result = contract(result, take_diagonals(labeled[i]), kept);
  }
  return sum_all_but(result, output).arranged(output);
}

// Gaussian elimination with partial pivoting, one column in each iteration.
Val determinant(Val x) {
  Builder& outer = x.builder();
  const Dim size = x.dim(-1);
  outer.require(is_equal(x.dim(-2), size), "a matrix of {} by {} has no determinant", {x.dim(-2), size});
  const Shape batch = extents(x, 0, x.rank() - 2);
  const Val matrices = reshape(widened(x), {product(batch), size, size});
  LoopBuilder loop(outer, outer.dim_value(size), {});
  const Val matrix = loop.carry(matrices);
  const Val so_far = loop.carry(full(outer, {product(batch), 1, 1}, 1, matrices.dtype()));
  const Val step = loop.body().iteration();
  const Val rows = iota(loop.body().builder(), size, 1, 3);
  const auto column_of = [&](Val m) { return gather(m, {unsqueeze(step, 0)}, 2); };
  const Val best = arg_extreme(Fn::kMax, select(less(rows, step), -1, map(Fn::kAbs, column_of(matrix))), 1);
  const Val order = select(equal(rows, step), best, select(equal(rows, best), step, rows));
  const Val swapped = gather_elements(matrix, broadcast_to(order, matrix.shape()), 1);
  const Val pivot_row = gather(swapped, {unsqueeze(step, 0)}, 1);
  const Val pivot = column_of(pivot_row);
  const Val factors = select(less(step, rows) & ~equal(pivot, 0), column_of(swapped) / pivot, 0);
  const Val next = so_far * select(equal(best, step), pivot, -pivot);
  return cast(reshape(loop.finish({}, {swapped - factors * pivot_row, next}, {}).carried[1], batch),
              x.dtype());
}

}  // namespace castiron
