#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/simplify/rules.h"

namespace castiron {
namespace {

Val apply_rules(const Op& op, std::span<const Val> operands) {
  return std::visit(Overloaded{
                        [&](const op::Map& map) {
                          const Val simpler = simplify_map(map, operands);
                          return simpler ? simpler : sink_broadcasts(op, operands);
                        },
                        [&](const op::Scan&) { return sink_broadcasts(op, operands); },
                        [&](const op::Concat&) { return sink_broadcasts(op, operands); },
                        [&](const op::Gather& gather) { return gather_as_view(gather, operands); },
                        [&](const op::Reshape&) { return simplify_view(op, operands[0]); },
                        [&](const op::Transpose&) { return simplify_view(op, operands[0]); },
                        [&](const op::Slice&) { return simplify_view(op, operands[0]); },
                        [&](const op::Broadcast&) { return simplify_view(op, operands[0]); },
                        [](const auto&) { return Val(); },
                    },
                    op);
}

}  // namespace

Val add_simplified(const Op& op, std::span<const Val> operands) {
  const Val simpler = apply_rules(op, operands);
  return simpler ? simpler : operands[0].builder().add(op, operands);
}

std::optional<Graph> simplify(const Graph& graph) {
  const std::vector<bool> exact = find_exact_values(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::vector<Val> operands = rewriter.operands(node);
    if (node.is_map(Fn::kDiv) && !exact[node.outputs[0]]) {
      if (const Val product = simplify_division(operands[0], operands[1])) return product;
    }
    return apply_rules(node.op, operands);
  });
}

}  // namespace castiron
