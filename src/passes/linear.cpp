#include "passes/linear.h"

#include "ir/math.h"

namespace castiron {
namespace {

bool has_only_last_axes(Expr x, int count) {
  return std::all_of(x.shape().begin(), x.shape().end() - count, [](const Dim& dim) { return dim == 1; });
}

}  // namespace

std::optional<Linear> as_linear(const Graph& graph, const Node& node,
                                std::span<const Node* const> sole_users) {
  if (!node.is<op::MatMul>()) return std::nullopt;
  const Expr gemm(graph, node.outputs[0]);
  const Expr weights = skip_broadcasts(gemm[1]);
  if (!is_literal(weights) || !has_only_last_axes(weights, 2) ||
      !std::equal(weights.shape().end() - 2, weights.shape().end(), gemm[1].shape().end() - 2)) {
    return std::nullopt;
  }
  if (const Node* user = sole_users[gemm.id()]; user != nullptr && user->is_map(Fn::kAdd)) {
    const Expr sum(graph, user->outputs[0]);
    const Expr bias = skip_broadcasts(sum[sum[0] == gemm ? 1 : 0]);
    if (is_literal(bias) && has_only_last_axes(bias, 1)) return Linear{gemm, weights, bias, sum};
  }
  return Linear{gemm, weights, {}, gemm};
}

Val add_linear(Val rows, Val weights, Val bias) {
  // matmul() would narrow the int32 sums of an 8-bit GEMM to the type of its operands.
  Shape own(rows.rank() - 2, 1);
  Shape whole = rows.shape();
  own.insert(own.end(), {weights.dim(-2), weights.dim(-1)});
  std::copy(own.end() - 2, own.end(), whole.end() - 2);
  const Val gemm = rows.builder().add(op::MatMul{}, {rows, broadcast_to(reshape(weights, own), whole)});
  return bias ? gemm + reshape(bias, {bias.dim(-1)}) : gemm;
}

}  // namespace castiron
