#include "precision/value_flow.h"

#include "base/numeric.h"

namespace castiron {

ValueFlow::ValueFlow(Graph& graph) {
  add(graph);
  for (const ValueId input : graph.inputs) vertices_[input].is_model_input = true;
}

// Gives the number of the graph's first value.
int ValueFlow::add(Graph& graph) {
  const int first = size();
  for (const Value& value : graph.values) vertices_.push_back({&value.type, &graph.nodes[value.producer]});
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* subgraph : subgraphs(node.op)) add_subgraph(node, first, *subgraph);
    if (node.is<op::If, op::Loop>()) continue;
    for (const ValueId output : node.outputs) {
      for (const ValueId input : node.inputs) connect(first + input, first + output);
    }
  }
  return first;
}

// The first operand of an If or a Loop is its condition, and so is the first output of a loop's body.
void ValueFlow::add_subgraph(const Node& node, int first, std::shared_ptr<const Graph>& subgraph) {
  const auto inner = std::make_shared<Graph>(*subgraph);
  subgraph = inner;
  const int inner_first = add(*inner);
  const bool is_loop = node.is<op::Loop>();
  for (int i = 0; i < count_of(inner->inputs); ++i)
    connect(first + node.inputs[i + 1], inner_first + inner->inputs[i]);
  for (int i = 0; i < count_of(node.outputs); ++i) {
    const int result = inner_first + inner->outputs[is_loop ? i + 1 : i].value;
    const int target = is_loop ? inner_first + inner->inputs[i] : result;
    if (is_loop) connect(result, target);
    connect(target, first + node.outputs[i]);
  }
}

void ValueFlow::connect(int source, int reader) {
  vertices_[source].readers.push_back(reader);
  vertices_[reader].sources.push_back(source);
}

std::vector<bool> ValueFlow::reach(Direction direction, const Test& is_seed,
                                   const std::function<bool(int, int)>& follows) const {
  std::vector<bool> reached(size());
  std::vector<int> pending;
  for (int vertex = 0; vertex < size(); ++vertex) {
    reached[vertex] = is_seed(vertex);
    if (reached[vertex]) pending.push_back(vertex);
  }
  while (!pending.empty()) {
    const int from = pending.back();
    pending.pop_back();
    const Vertex& vertex = vertices_[from];
    for (const int to : direction == Direction::kToReaders ? vertex.readers : vertex.sources) {
      if (reached[to] || !follows(from, to)) continue;
      reached[to] = true;
      pending.push_back(to);
    }
  }
  return reached;
}

}  // namespace castiron
