#include "precision/fp8_attention.h"

#include "fusion/region.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"

namespace castiron {
namespace {

// The float8 values of which `x` is a multiple, or nothing. `scale` gains the factor.
Val steps_of(Val x, double& scale, int depth = 0) {
  if (x.dtype() == DType::kF8) return x;
  if (depth > 2 * kMostSteps) return {};
  if (const std::optional<WithConstant> scaled = as_scaled(x); scaled && scaled->constant > 0) {
    scale *= scaled->constant;
    return steps_of({x.builder(), scaled->operand.id()}, scale, depth + 1);
  }
  if (x.node().is_map(Fn::kCast))
    return is_float(x.operand(0).dtype()) ? steps_of(x.operand(0), scale, depth + 1) : Val();
  if (!x.node().is_view()) return {};
  const Op view = x.node().op;
  const Val inner = steps_of(x.operand(0), scale, depth + 1);
  return inner ? x.builder().add(view, {inner}) : Val();
}

}  // namespace

Graph without_rounded_probabilities(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as_composite<op::Dequantize>() == nullptr) return Val();
    const Expr steps(graph, node.inputs[0]);
    if (steps.node().as_composite<op::Quantize>() == nullptr || !is_float(steps.dtype())) return Val();
    const Expr rounded = skip_float_casts(steps[0]);
    const std::optional<double> scale = uniform_value(steps[1]);
    const bool is_softmax = rounded.is(Fn::kDiv) && rounded[0].is(Fn::kExp);
    return is_softmax && scale && uniform_value({graph, node.inputs[1]}) == scale
               ? cast(rewriter[steps[0].id()], graph.type(node.outputs[0]).dtype)
               : Val();
  });
}

Graph with_fp8_attention(const Graph& graph, const std::function<bool(const Node&)>& is_wanted) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* own = node.as_composite<op::Attention>();
    if (own == nullptr || !is_wanted(node) || !fits_fp8_attention(graph, node)) return Val();
    op::Attention attributes = *own;
    const std::vector<Val> x = rewriter.operands(node);
    const Val q = steps_of(x[0], attributes.scale);
    const Val k = steps_of(x[1], attributes.scale);
    const Val v = steps_of(x[2], attributes.value_scale);
    if (!q || !k || !v) return Val();
    return cast(attention(q, k, v, x.size() > 3 ? x[3] : Val(), attributes), x[0].dtype());
  });
}

}  // namespace castiron
