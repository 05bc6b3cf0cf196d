#include "precision/prune.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/rewrite.h"
#include "passes/match.h"

namespace castiron {
namespace {

constexpr std::array kPrunable{DType::kF32, DType::kF16, DType::kBF16, DType::kI8};

Tensor pruned(const Tensor& weights, int axis) {
  Tensor result = converted_copy(weights, DType::kF32);
  const std::span<float> values = result.values<float>();
  const int64_t stride = element_count(std::span(weights.shape()).subspan(axis + 1));
  for (int64_t group = 0; group < result.size() / 4; ++group) {
    const int64_t first = group / stride * 4 * stride + group % stride;
    std::array four{first, first + stride, first + 2 * stride, first + 3 * stride};
    std::ranges::sort(four, {}, [&](int64_t place) {
      return std::pair(std::isnan(values[place]) ? HUGE_VALF : std::abs(values[place]), place);
    });
    values[four[0]] = values[four[1]] = 0;
  }
  return converted(result, weights.dtype());
}

}  // namespace

Graph pruned(const Graph& graph) {
  // By the weights and their axis.
  std::map<std::pair<ValueId, int>, Val> known;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) -> Val {
    const auto* conv = node.as<op::Conv>();
    if (!node.is<op::MatMul>() && (conv == nullptr || conv->groups != 1)) return {};
    const Expr whole(graph, node.inputs[1]);
    const Expr weights = skip_broadcasts(whole);
    const int axis = conv != nullptr ? 1 : weights.rank() - 2;
    if (!is_literal(weights) || !contains(kPrunable, weights.dtype()) || weight_of(weights).blocks() ||
        !surely_multiple(weights.shape()[axis], 4))
      return {};
    Builder& builder = rewriter.builder();
    Val& constant = known[{weights.id(), axis}];
    if (!constant) constant = builder.constant(pruned(literal_of(weights), axis), weight_of(weights).name());
    return builder.add(node.op, {rewriter[node.inputs[0]], broadcast_unchecked(constant, whole.shape())});
  });
}

}  // namespace castiron
