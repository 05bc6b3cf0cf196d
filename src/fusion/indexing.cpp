#include "fusion/indexing.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "ir/math.h"

namespace castiron {
namespace {

int count_divisions(const Dim& dim) {
  std::vector<uint64_t> seen;
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind != Atom::Kind::kSymbol && !contains(seen, atom->hash) && Dim(atom).has_index())
        seen.push_back(atom->hash);
    }
  }
  return count_of(seen);
}

// `dim` with the remainder a mod b written as a - b * (a / b).
Dim expand_remainder(const Dim& dim, const Atom& remainder) {
  const Dim& a = remainder.operands[0];
  const Dim& b = remainder.operands[1];
  const Dim expanded = a - b * floor_div(a, b);
  Dim sum = dim.constant_term();
  for (const Term& term : dim.terms()) {
    Dim part = term.coefficient;
    for (const auto& atom : term.factors) part = part * (atom->hash == remainder.hash ? expanded : Dim(atom));
    sum = sum + part;
  }
  return sum;
}

Dim recombine(const Dim& dim) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind != Atom::Kind::kMod || !Dim(atom).has_index()) continue;
      const Dim simpler = expand_remainder(dim, *atom);
      if (count_divisions(simpler) < count_divisions(dim)) return recombine(simpler);
    }
  }
  return dim;
}

template <class T>
std::vector<T> pick(const std::vector<T>& items, const std::vector<int>& axes) {
  std::vector<T> picked;
  for (const int axis : axes) picked.push_back(items[axis]);
  return picked;
}

std::vector<int> long_axes(const Shape& shape) {
  std::vector<int> axes = axis_range(0, count_of(shape));
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

}  // namespace

Shape strides_of(const Shape& shape, const Order& order) {
  Shape strides(shape.size());
  Dim stride = 1;
  for (int i = count_of(order) - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

Shape row_major_strides(const Shape& shape) { return strides_of(shape, axis_range(0, count_of(shape))); }

Dim offset_of(const Index& index, const Shape& strides) {
  Dim offset;
  for (size_t axis = 0; axis < index.size(); ++axis) offset = offset + index[axis] * strides[axis];
  return recombine(offset);
}

Index unravel(const Dim& position, std::span<const Dim> shape) {
  Index index(shape.size());
  const int slowest =
      static_cast<int>(std::ranges::find_if(shape, [](const Dim& d) { return !(d == 1); }) - shape.begin());
  Dim rest = position;
  for (int axis = count_of(shape) - 1; axis >= slowest; --axis) {
    index[axis] = axis == slowest ? rest : floor_mod(rest, shape[axis]);
    if (axis > slowest) rest = floor_div(rest, shape[axis]);
  }
  return index;
}

std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<int> left = long_axes(from);
  std::vector<int> right = long_axes(to);
  std::vector<ReshapeGroup> groups;
  while (!left.empty() || !right.empty()) {
    // The shortest prefixes with equal products; failing that, all that is left.
    std::pair<int, int> cut{count_of(left), count_of(right)};
    Dim a = 1;
    for (int i = 0; i < cut.first; ++i) {
      a = a * from[left[i]];
      Dim b = 1;
      for (int j = 0; j < cut.second; ++j) {
        b = b * to[right[j]];
        if (a == b && !(a == 0)) cut = {i + 1, j + 1};
      }
    }
    groups.push_back({{left.begin(), left.begin() + cut.first}, {right.begin(), right.begin() + cut.second}});
    left.erase(left.begin(), left.begin() + cut.first);
    right.erase(right.begin(), right.begin() + cut.second);
  }
  return groups;
}

Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  Index result(to.size());
  for (const ReshapeGroup& group : reshape_groups(from, to)) {
    const Dim position = offset_of(pick(index, group.from), row_major_strides(pick(from, group.from)));
    const Index part = unravel(position, pick(to, group.to));
    for (size_t i = 0; i < part.size(); ++i) result[group.to[i]] = part[i];
  }
  return result;
}

Index operand_index(const Graph& graph, const Node& view, const Index& index) {
  const Shape& shape = graph.type(view.outputs[0]).shape;
  const Shape& operand = graph.type(view.inputs[0]).shape;
  if (view.is<op::Reshape>()) return reshape_index(index, shape, operand);
  Index result(index.begin(), index.begin() + count_of(operand));
  if (const auto* transpose = view.as<op::Transpose>()) {
    for (size_t axis = 0; axis < index.size(); ++axis) result[transpose->permutation[axis]] = index[axis];
  } else if (const auto* slice = view.as<op::Slice>()) {
    for (size_t axis = 0; axis < index.size(); ++axis)
      result[axis] = slice->starts[axis] + index[axis] * slice->steps[axis];
  } else if (const auto* window = view.as<op::Window>()) {
    for (size_t i = 0; i < window->axes.size(); ++i) {
      const op::Window::Axis& each = window->axes[i];
      result[each.axis] = index[each.axis] * each.stride + index[operand.size() + i] * each.dilation;
    }
  } else {
    // Whether an extent is 1 may be known only at run time; the stride is then 0 or 1 by a formula.
    for (size_t axis = 0; axis < index.size(); ++axis) {
      if (!(operand[axis] == shape[axis])) result[axis] = index[axis] * is_less(1, operand[axis]);
    }
  }
  return result;
}

bool repeats_elements(const Graph& graph, const Node& view) {
  if (const auto* window = view.as<op::Window>()) {
    return std::ranges::any_of(
        window->axes, [](const op::Window::Axis& each) { return !surely_at_most(each.size, each.stride); });
  }
  if (!view.is<op::Broadcast>()) return false;
  const Shape& shape = graph.type(view.outputs[0]).shape;
  const Shape& operand = graph.type(view.inputs[0]).shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (operand[axis] == 1 && !(shape[axis] == 1)) return true;
  }
  return false;
}

}  // namespace castiron
