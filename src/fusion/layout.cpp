#include "fusion/layout.h"

#include <algorithm>

#include "base/numeric.h"
#include "ir/math.h"

namespace castiron {
namespace {

int place_of(const Order& order, int axis) {
  return static_cast<int>(std::ranges::find(order, axis) - order.begin());
}

// The order in which a reshape is free, if there is one.
std::optional<Order> reshaped_order(Order order, const Shape& from, const Shape& to) {
  std::erase_if(order, [&](int axis) { return from[axis] == 1; });
  if (std::ranges::is_sorted(order)) return std::nullopt;
  std::vector<ReshapeGroup> groups = reshape_groups(from, to);
  for (const ReshapeGroup& group : groups) {
    if (group.from.empty() || std::ranges::search(order, group.from).empty()) return std::nullopt;
  }
  std::ranges::sort(groups, {}, [&](const ReshapeGroup& group) { return place_of(order, group.from[0]); });
  Order result = axis_range(0, count_of(to));
  std::erase_if(result, [&](int axis) { return !(to[axis] == 1); });
  for (const ReshapeGroup& group : groups) result.insert(result.end(), group.to.begin(), group.to.end());
  return result;
}

std::optional<Order> inherited_order(const Graph& graph, const Node& node, const std::vector<Order>& orders) {
  const TensorType& type = graph.type(node.outputs[0]);
  if (node.is<op::Conv>()) return with_fastest(1, type.rank());
  if (const auto* top_k = node.as<op::TopK>()) return with_fastest(top_k->axis, type.rank());
  // Heads lie side by side, as the projection that follows attention reads them.
  if (node.as_composite<op::Attention>() != nullptr) return Order{0, 2, 1, 3};
  if (node.as_composite<op::Normalize>() != nullptr) return orders[node.inputs[0]];
  if (node.is<op::Reshape>())
    return reshaped_order(orders[node.inputs[0]], graph.type(node.inputs[0]).shape, type.shape);
  if (const auto* transpose = node.as<op::Transpose>()) {
    Order order;
    for (const int axis : orders[node.inputs[0]]) order.push_back(place_of(transpose->permutation, axis));
    return order;
  }
  if (node.is<op::Window>()) {
    const Order& operand = orders[node.inputs[0]];
    Order order = axis_range(count_of(operand), type.rank());
    order.insert(order.end(), operand.begin(), operand.end());
    return order;
  }
  if (!node.is<op::Map, op::Concat, op::Slice, op::Pad, op::Reduce, op::Gather>()) return std::nullopt;
  for (const ValueId input : node.inputs) {
    if (count_of(orders[input]) == type.rank() && !std::ranges::is_sorted(orders[input]))
      return orders[input];
    if (!node.is<op::Map, op::Concat>()) break;
  }
  return std::nullopt;
}

}  // namespace

Order with_fastest(int axis, int rank) {
  Order order = axis_range(0, rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

std::vector<Order> assign_layouts(const Graph& graph) {
  std::vector<bool> convolved(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.is<op::Conv>()) convolved[node.inputs[0]] = true;
  }
  std::vector<Order> orders(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      const int rank = graph.type(output).rank();
      const bool may_choose = node.is<op::Map, op::Concat, op::Pad, op::Reduce, op::Gather>();
      orders[output] = convolved[output] && may_choose
                           ? with_fastest(1, rank)
                           : inherited_order(graph, node, orders).value_or(axis_range(0, rank));
    }
  }
  return orders;
}

}  // namespace castiron
