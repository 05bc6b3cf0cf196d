#include "compiler/legalize.h"

#include <algorithm>

#include "compiler/conv_lowerings.h"
#include "ir/math.h"
#include "ir/rewrite.h"

namespace castiron {
namespace {

using TargetOf = std::function<const Target&(const Node&)>;

bool is_narrow_float(DType dtype) { return is_float(dtype) && register_type(dtype) != dtype; }

Val product_by_loop(Val a, Val b) {
  return squeeze(reduce(Fn::kAdd, unsqueeze(a, -1) * unsqueeze(b, -3), {a.rank() - 1}), -2);
}

Val widened(Val x) {
  Builder& builder = x.builder();
  if (!is_narrow_float(x.dtype())) return x;
  // Weights are converted under their views, so that they stay constants that can be packed.
  if (x.node().is_view()) return builder.add(Op(x.node().op), {widened(x.operand(0))});
  const Val wide = cast(x, DType::kF32);
  return x.node().is<op::Constant>() ? builder.constant(builder.constant_of(wide).value()) : wide;
}

// Gives products of 16-bit floats float32 operands, and one-dimensional convolutions a second axis.
Val to_standard_form(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::MatMul, op::Conv, op::Composite>()) return {};
  const auto* composite = node.as<op::Composite>();
  const auto* fused = composite != nullptr ? std::get_if<op::Attention>(&composite->kind) : nullptr;
  std::vector<Val> x = rewriter.operands(node);
  if (composite != nullptr && fused == nullptr)
    return inline_graph(rewriter.builder(), *composite->body, x)[0];
  const DType dtype = x[0].dtype();
  for (Val& operand : x) operand = widened(operand);
  if (fused != nullptr) {
    return is_narrow_float(dtype) || x != rewriter.operands(node)
               ? cast(attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Val(), *fused), dtype)
               : Val();
  }
  if (node.is<op::MatMul>()) return cast(rewriter.builder().add(op::MatMul{}, x), dtype);
  op::Conv attributes = *node.as<op::Conv>();
  if (attributes.strides.size() != 1) return cast(rewriter.builder().add(attributes, x), dtype);
  for (std::vector<int64_t>* steps : {&attributes.strides, &attributes.dilations})
    steps->insert(steps->begin(), 1);
  for (Shape* pads : {&attributes.before, &attributes.after}) pads->insert(pads->begin(), 0);
  return cast(squeeze(rewriter.builder().add(attributes, {unsqueeze(x[0], 2), unsqueeze(x[1], 2)}), 2),
              dtype);
}

bool has_stored_weights(const Graph& graph, const Node& conv) {
  return graph.producer(conv.inputs[1]).is<op::Constant>();
}

// Targets pack weights, so these must be plain constants rather than views or functions of some.
Val with_stored_weights(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Conv>() || has_stored_weights(rewriter.source(), node)) return {};
  const std::optional<Tensor> weights = rewriter.builder().constant_of(rewriter[node.inputs[1]]);
  return weights ? rewriter.builder().add(node.op,
                                          {rewriter[node.inputs[0]], rewriter.builder().constant(*weights)})
                 : Val();
}

Val lower_unclaimed(Rewriter& rewriter, const Node& node, const TargetOf& target_of) {
  if (!node.is<op::Conv, op::Composite>()) return {};
  const Graph& graph = rewriter.source();
  const std::vector<Val> x = rewriter.operands(node);
  const Target& target = target_of(node);
  const bool exact_float = x[0].dtype() == DType::kF32;
  if (const auto* composite = node.as<op::Composite>()) {
    return exact_float && target.claims(graph, node)
               ? Val()
               : inline_graph(rewriter.builder(), *composite->body, x)[0];
  }
  const op::Conv& attributes = *node.as<op::Conv>();
  if (exact_float && attributes.strides.size() == 2 && has_stored_weights(graph, node) &&
      target.claims(graph, node)) {
    return target.matrix_dtype() == DType::kF32 ? Val() : widen_few_channels(x[0], x[1], attributes);
  }
  constexpr int64_t kFewestFiltersForProduct = 8;
  const bool by_product = exact_float && x[1].dim(0).value() / attributes.groups >= kFewestFiltersForProduct;
  return by_product ? conv_by_product(x[0], x[1], attributes) : conv_by_loop(x[0], x[1], attributes);
}

Val lower_other_products(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::MatMul>() || rewriter[node.inputs[0]].dtype() == DType::kF32) return {};
  return product_by_loop(rewriter[node.inputs[0]], rewriter[node.inputs[1]]);
}

}  // namespace

Graph legalize(Graph graph, const TargetOf& target_of) {
  return transform_nested(std::move(graph), [&](const Graph& source) {
    const auto is_product = [](const Node& node) { return node.is<op::MatMul, op::Conv, op::Composite>(); };
    if (std::ranges::none_of(source.nodes, is_product)) return source;
    Graph result = rewrite(source, to_standard_form);
    result = rewrite(result, with_stored_weights);
    result = rewrite(result, [&](Rewriter& rewriter, const Node& node) {
      return lower_unclaimed(rewriter, node, target_of);
    });
    return rewrite(result, lower_other_products);
  });
}

}  // namespace castiron
