#include "ir/graph.h"

#include <algorithm>
#include <unordered_set>

#include "base/numeric.h"

namespace castiron {
namespace {

using SymbolSet = std::unordered_set<int>;

void note_symbols(std::span<const Dim> dims, SymbolSet& used) {
  for (const Dim& dim : dims) {
    for (const Dim& symbol : dim.symbols()) used.insert(symbol.symbol()->id);
  }
}

void note_symbols(const Graph& graph, const Node& node, SymbolSet& used) {
  for (const ValueId output : node.outputs) note_symbols(graph.type(output).shape, used);
  std::visit(Overloaded{
                 [&](const op::DimValue& op) { note_symbols(op.elements, used); },
                 [&](const op::Slice& op) { note_symbols(op.starts, used); },
                 [&](const op::Pad& op) {
                   note_symbols(op.before, used);
                   note_symbols(op.after, used);
                 },
                 [&](const op::Conv& op) {
                   note_symbols(op.before, used);
                   note_symbols(op.after, used);
                 },
                 [&](const op::Require& op) {
                   note_symbols({&op.condition, 1}, used);
                   note_symbols(op.shown, used);
                 },
                 [](const auto&) {},
             },
             node.op);
  for (const Graph* inner : subgraphs(node.op)) {
    for (const Node& each : inner->nodes) note_symbols(*inner, each, used);
  }
}

std::vector<bool> find_live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  SymbolSet used;
  for (const Output& output : graph.outputs) live[graph.values[output.value].producer] = true;
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    const auto is_used = [&](const Dim& symbol) {
      return !symbol.is_constant() && used.contains(symbol.symbol()->id);
    };
    live[id] =
        live[id] || node.is<op::Input, op::Require>() || std::ranges::any_of(node.defined_symbols(), is_used);
    if (!live[id]) continue;
    for (const ValueId input : node.inputs) live[graph.values[input].producer] = true;
    note_symbols(graph, node, used);
  }
  return live;
}

}  // namespace

CASTIRON_DEFINE_SPECIAL_MEMBERS(Op);
CASTIRON_DEFINE_SPECIAL_MEMBERS(Graph);

void merge_sources(Sources& sources, const Sources& more) {
  for (const auto& source : more) {
    if (!contains(sources, source)) sources.push_back(source);
  }
}

std::span<const Dim> Node::defined_symbols() const {
  return std::visit(
      [](const auto& each) -> std::span<const Dim> {
        if constexpr (requires { each.symbols; }) return each.symbols;
        return {};
      },
      op);
}

std::string Node::describe() const { return sources.empty() ? "an unnamed node" : sources[0]->to_string(); }

Dim SymbolTable::add(Symbol symbol) {
  symbol.id = next_id_++;
  symbol.opt = std::clamp(symbol.opt, symbol.min, symbol.max);
  return Dim(std::move(symbol));
}

Dim SymbolTable::add_index(const Dim& extent) {
  const int64_t last = std::max<int64_t>(extent.range().max, 1) - 1;
  return add({.name = "i" + std::to_string(next_id_), .min = 0, .max = last, .opt = 0, .extent = extent});
}

int Graph::state_count() const {
  return static_cast<int>(std::ranges::count(outputs, true, &Output::is_state));
}

ValueId Graph::under_views(ValueId value) const {
  while (producer(value).is_view()) value = producer(value).inputs[0];
  return value;
}

std::vector<std::vector<NodeId>> Graph::users() const {
  std::vector<std::vector<NodeId>> result(values.size());
  for (NodeId id = 0; id < count_of(nodes); ++id) {
    for (const ValueId input : nodes[id].inputs) result[input].push_back(id);
  }
  return result;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(values.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const Output& output : outputs) ++counts[output.value];
  return counts;
}

std::vector<std::shared_ptr<const Graph>*> subgraphs(Op& op) {
  if (auto* branch = std::get_if<op::If>(&op)) return {&branch->then_branch, &branch->else_branch};
  if (auto* loop = std::get_if<op::Loop>(&op)) return {&loop->body};
  return {};
}

std::vector<const Graph*> subgraphs(const Op& op) {
  if (const auto* branch = std::get_if<op::If>(&op))
    return {branch->then_branch.get(), branch->else_branch.get()};
  if (const auto* loop = std::get_if<op::Loop>(&op)) return {loop->body.get()};
  return {};
}

bool are_symbols_used(const Graph& graph, NodeId definer) {
  SymbolSet used;
  for (const Node& node : std::span(graph.nodes).subspan(definer + 1)) note_symbols(graph, node, used);
  return std::ranges::any_of(graph.nodes[definer].defined_symbols(), [&](const Dim& symbol) {
    return !symbol.is_constant() && used.contains(symbol.symbol()->id);
  });
}

Graph remove_dead_nodes(Graph graph) {
  const std::vector<bool> live = find_live_nodes(graph);
  if (!contains(live, false)) return graph;
  Graph result;
  result.symbols = graph.symbols;
  std::vector<ValueId> renamed(graph.values.size());
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    if (!live[id]) continue;
    Node& node = graph.nodes[id];
    for (ValueId& input : node.inputs) input = renamed[input];
    for (ValueId& output : node.outputs) {
      result.values.push_back(std::move(graph.values[output]));
      result.values.back().producer = count_of(result.nodes);
      output = renamed[output] = count_of(result.values) - 1;
    }
    result.nodes.push_back(std::move(node));
  }
  for (const ValueId input : graph.inputs) result.inputs.push_back(renamed[input]);
  result.outputs = std::move(graph.outputs);
  for (Output& output : result.outputs) output.value = renamed[output.value];
  return result;
}

}  // namespace castiron
