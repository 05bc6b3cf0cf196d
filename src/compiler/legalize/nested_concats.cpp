#include "compiler/legalize/nested_concats.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"

namespace castiron {

Graph nest_concats(Graph graph) {
  // By its axis and its first part, the longest Concat so far.
  std::map<std::pair<int, ValueId>, const Node*> longest;
  std::map<const Node*, const Node*> prefixes;
  for (const Node& node : graph.nodes) {
    const auto* concat = node.as<op::Concat>();
    if (concat == nullptr) continue;
    const Node*& earlier = longest[{concat->axis, node.inputs[0]}];
    if (earlier != nullptr && earlier->inputs.size() >= node.inputs.size()) continue;
    if (earlier != nullptr && std::equal(earlier->inputs.begin(), earlier->inputs.end(), node.inputs.begin()))
      prefixes[&node] = earlier;
    earlier = &node;
  }
  if (prefixes.empty()) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto found = prefixes.find(&node);
    if (found == prefixes.end()) return Val();
    std::vector<Val> parts = rewriter.operands(node);
    parts.erase(parts.begin() + 1, parts.begin() + std::ssize(found->second->inputs));
    parts[0] = rewriter[found->second->outputs[0]];
    return rewriter.builder().add(node.op, parts);
  });
}

}  // namespace castiron
