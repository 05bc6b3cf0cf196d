#include <algorithm>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// Smaller constants, such as biases, are better off as plain numbers, which other passes merge.
constexpr int64_t kLeastEncoded = 1 << 13;

bool is_quantization(const Node& node) {
  return node.as_composite<op::Quantize>() != nullptr || node.as_composite<op::Dequantize>() != nullptr;
}

// `x` has the operands of a Dequantize. Gives nothing unless they are the constants of a large weight.
Val as_encoded_weight(const op::Dequantize& kind, const std::vector<Val>& x, const TensorType& type) {
  Builder& builder = x[0].builder();
  if (!x[0].node().is<op::Constant>() || x[0].shape() != type.shape ||
      product(type.shape).value() < kLeastEncoded ||
      !std::ranges::all_of(x, [&](Val operand) { return builder.can_fold(operand); }))
    return {};
  const Val scale = cast(x[1], DType::kF32);
  const Val zero = x.size() > 2 ? cast(x[2], DType::kF32) : scalar_like(scale, 0);
  Shape shape = (scale + zero).shape();
  shape.insert(shape.begin(), type.rank() - count_of(shape), 1);
  Scales scales{builder.compute(broadcast_to(scale, shape)), builder.compute(broadcast_to(zero, shape))};
  for (int axis = 0; axis < type.rank(); ++axis)
    scales.block.push_back(shape[axis] == 1 ? type.shape[axis].value() : axis == kind.axis ? kind.block : 1);
  return builder.constant(weight_of(x[0]).dequantized(std::move(scales), type.dtype));
}

}  // namespace

std::optional<Graph> lower_quantization(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_quantization)) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!is_quantization(node)) return Val();
    const std::vector<Val> operands = rewriter.operands(node);
    const auto* dequantize = node.as_composite<op::Dequantize>();
    const Val weight =
        dequantize != nullptr ? as_encoded_weight(*dequantize, operands, graph.type(node.outputs[0])) : Val();
    return weight ? weight : inline_graph(rewriter.builder(), *node.as<op::Composite>()->body, operands)[0];
  });
}

}  // namespace castiron
