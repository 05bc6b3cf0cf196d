#include "compiler/random_state.h"

#include <algorithm>

#include "ir/math.h"
#include "ir/rewrite.h"

namespace castiron {
namespace {

bool draws(const Graph& graph);

bool draws(const Node& node) {
  return node.is<op::RandomState>() ||
         std::ranges::any_of(subgraphs(node.op), [](const Graph* inner) { return draws(*inner); });
}

bool draws(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return draws(node); });
}

// The last operands of an If or a Loop are the last inputs of its subgraphs, so the state is handed down so.
Graph with_state_input(const Graph& graph, bool gives_next) {
  Builder builder(graph.symbols);
  Rewriter rewriter(graph, builder);
  for (const ValueId input : graph.inputs) rewriter.copy(graph.producer(input));
  const Val state = builder.input("random state", {DType::kU64, {2}});
  for (const Node& node : graph.nodes) {
    if (node.is<op::Input>()) continue;
    builder.inherit(node);
    if (node.is<op::RandomState>()) {
      rewriter.set(node.outputs[0], state);
    } else if (draws(node)) {
      Op op = node.op;
      for (std::shared_ptr<const Graph>* inner : subgraphs(op))
        *inner = std::make_shared<const Graph>(with_state_input(**inner, false));
      std::vector<Val> operands = rewriter.operands(node);
      operands.push_back(state);
      const std::vector<Val> results = builder.add_multi(std::move(op), operands);
      for (size_t i = 0; i < results.size(); ++i) rewriter.set(node.outputs[i], results[i]);
    } else {
      rewriter.copy(node);
    }
  }
  rewriter.copy_outputs();
  builder.set_sources({});
  if (gives_next) builder.add_output("next random state", state + 1);
  return builder.finish();
}

}  // namespace

std::optional<Graph> thread_random_state(const Graph& graph) {
  return draws(graph) ? std::optional(with_state_input(graph, true)) : std::nullopt;
}

}  // namespace castiron
