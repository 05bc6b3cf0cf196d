#include "ir/recipe_of.h"

#include <map>
#include <numeric>
#include <set>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"
#include "ir/recipe_math.h"

namespace castiron {
namespace {

using Extents = Recipe::Extents;
using Recipes = std::vector<Recipe>;

Tensor fixed_values(const Recipe& x) {
  x.fix();
  return x.evaluate();
}

Recipe sliced(const op::Slice& slice, const Recipe& x, const Extents& shape) {
  Extents strides = dense_strides(x.shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset += slice.starts[axis].value() * strides[axis];
    strides[axis] *= shape[axis] > 1 ? slice.steps[axis] : 0;
  }
  return view(x, shape, std::move(strides), offset);
}

Recipe reduced(const op::Reduce& op, const Recipe& x, const Extents& shape) {
  std::vector<int> reduced_first = op.axes;
  int64_t count = 1;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (contains(op.axes, axis)) count *= x.shape()[axis];
    if (!contains(op.axes, axis)) reduced_first.push_back(axis);
  }
  return reshape(reduce(op.fn, reshape(transpose(x, reduced_first), {count, element_count(shape)}), 0),
                 shape);
}

Recipe multiplied(const Recipe& a, const Recipe& b, const Extents& shape) {
  Extents left = a.shape();
  Extents right = b.shape();
  left.push_back(1);
  right.insert(right.end() - 2, 1);
  const Recipe products = reshape(cast(a, DType::kF64), left) * reshape(cast(b, DType::kF64), right);
  return reshape(cast(reduce(Fn::kAdd, products, count_of(left) - 2), a.dtype()), shape);
}

// Runs a node on the positions of the elements of its first `count` operands. The others are indices.
Recipe moved(const Op& op, const Recipes& operands, size_t count, const Extents& shape) {
  std::vector<Tensor> positions;
  uint32_t next = 1;
  for (const Recipe& operand : std::span(operands).first(count)) {
    const std::span own = positions.emplace_back(DType::kU32, operand.shape()).values<uint32_t>();
    std::iota(own.begin(), own.end(), next);
    next += own.size();
  }
  for (const Recipe& index : std::span(operands).subspan(count)) positions.push_back(fixed_values(index));
  const Tensor places = move_elements(op, positions, shape, {});
  return rearrange(std::span(operands).first(count), places.values<uint32_t>(), shape);
}

Recipe trace(const Graph& graph, ValueId value, std::map<ValueId, Recipe> known);

std::optional<Recipe> express(const Node& node, const Recipes& operands, const Extents& shape) {
  if (const auto* constant = node.as<op::Constant>())
    return cast(constant->weight.recipe(), constant->weight.dtype());
  if (operands.empty() || node.outputs.size() != 1) return std::nullopt;
  const Recipe& x = operands[0];
  if (node.is<op::Reshape>()) return reshape(x, shape);
  if (node.is<op::Broadcast>()) return broadcast_to(x, shape);
  if (const auto* op = node.as<op::Transpose>()) return transpose(x, op->permutation);
  if (const auto* op = node.as<op::Slice>()) return sliced(*op, x, shape);
  if (const auto* op = node.as<op::Concat>()) return concatenate(operands, op->axis);
  if (std::ranges::none_of(operands, &Recipe::varies)) return std::nullopt;

  if (const auto* op = node.as<op::Map>())
    return op->fn == Fn::kCast ? cast(x, op->dtype) : map(op->fn, op->dtype, operands);
  if (node.is<op::Reduce>() && is_float(x.dtype())) return reduced(*node.as<op::Reduce>(), x, shape);
  if (node.is<op::MatMul>() && is_float(x.dtype())) return multiplied(x, operands[1], shape);
  if (const auto* op = node.as<op::Composite>()) {
    std::map<ValueId, Recipe> inputs;
    for (size_t i = 0; i < operands.size(); ++i) inputs.emplace(op->body->inputs[i], operands[i]);
    return trace(*op->body, op->body->outputs[0].value, std::move(inputs));
  }
  const bool replaces = node.is<op::Scatter>() && !node.as<op::Scatter>()->combine;
  const size_t moving = node.is<op::Gather, op::Window>() ? 1 : node.is<op::Pad>() || replaces ? 2 : 0;
  if (moving == 0 || x.size() + operands[moving - 1].size() >= INT32_MAX) return std::nullopt;
  return moved(node.op, operands, moving, shape);
}

Recipe trace(const Graph& graph, ValueId value, std::map<ValueId, Recipe> known) {
  std::set<NodeId> needed;
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (!known.contains(next) && needed.insert(graph.values[next].producer).second)
      std::ranges::copy(graph.producer(next).inputs, std::back_inserter(pending));
  }
  for (const NodeId id : needed) {
    const Node& node = graph.nodes[id];
    Recipes operands;
    for (const ValueId input : node.inputs) operands.push_back(known.at(input));
    if (auto recipe = express(node, operands, static_shape(graph.type(node.outputs[0]).shape).value())) {
      known.emplace(node.outputs[0], *std::move(recipe));
      continue;
    }
    std::vector<Tensor> values;
    for (const Recipe& operand : operands) values.push_back(fixed_values(operand));
    SymbolValues none;
    const std::vector<Tensor> results = evaluate_node(graph, node, values, none);
    for (size_t i = 0; i < results.size(); ++i) known.emplace(node.outputs[i], Recipe(results[i]));
  }
  return known.at(value);
}

}  // namespace

Recipe recipe_of(const Graph& graph, ValueId value) { return trace(graph, value, {}); }

}  // namespace castiron
