#include "fusion/analysis.h"

#include <algorithm>
#include <set>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/layout.h"
#include "fusion/storage_types.h"

namespace castiron {
namespace {

std::vector<int> count_reads(const Graph& graph, const std::vector<bool>& is_widening) {
  constexpr int kMany = 1 << 28;
  std::vector<int> reads(graph.values.size());
  for (const Output& output : graph.outputs) ++reads[output.value];
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_repeated = node->is_view() || (node->is<op::Map>() && is_widening[node->outputs[0]]);
    for (const ValueId input : node->inputs)
      reads[input] = std::min(reads[input] + (is_repeated ? reads[node->outputs[0]] : 1), kMany);
  }
  return reads;
}

std::vector<bool> find_free_values(const Graph& graph) {
  constexpr int kMostInstructions = 12;
  std::vector<int> costs(graph.values.size(), kMostInstructions + 1);
  for (const Node& node : graph.nodes) {
    const auto* constant = node.as<op::Constant>();
    if (node.is<op::Iota, op::DimValue>() || (constant != nullptr && constant->weight.is_uniform()))
      costs[node.outputs[0]] = 0;
    if (!node.is_view() && !node.is<op::Map>()) continue;
    int cost = node.is_view() ? 0 : 1;
    for (const ValueId input : node.inputs) cost += costs[input];
    costs[node.outputs[0]] = std::min(cost, kMostInstructions + 1);
  }
  std::vector<bool> is_free;
  for (const int cost : costs) is_free.push_back(cost <= kMostInstructions);
  return is_free;
}

// A mask or a bias of positions has an element for each query and key, but is made from values that have one
// for each query, or for each key.
std::vector<bool> find_inlined_values(const Graph& graph, const std::vector<bool>& is_free) {
  constexpr int kMostInstructions = 24;
  constexpr int kBias = 3;
  const auto long_axes = [&](ValueId value) {
    return std::ranges::count_if(graph.type(value).shape, [](const Dim& dim) { return dim != 1; });
  };
  // For each value, what it would cost a reader to make it from smaller ones.
  std::vector<int> costs(graph.values.size(), kMostInstructions + 1);
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1) continue;
    const ValueId value = node.outputs[0];
    int cost = node.is<op::Map>() ? 1 : 0;
    for (const ValueId input : node.inputs) cost += costs[input];
    if (node.is<op::Broadcast>() && long_axes(node.inputs[0]) < long_axes(value) && cost > kMostInstructions)
      cost = 1;
    if (node.is<op::Map>() || node.is_view() || is_free[value])
      costs[value] = std::min(cost, kMostInstructions + 1);
  }
  std::vector<bool> is_wanted(graph.values.size());
  std::vector<bool> is_inlined(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->as_composite<op::Attention>() != nullptr && count_of(node->inputs) > kBias)
      is_wanted[node->inputs[kBias]] = true;
    if (!(node->is<op::Map>() || node->is_view()) || !is_wanted[node->outputs[0]]) continue;
    const ValueId value = node->outputs[0];
    is_inlined[value] = node->is<op::Map>() && costs[value] <= kMostInstructions && long_axes(value) >= 2;
    for (const ValueId input : node->inputs)
      is_wanted[input] = is_wanted[input] || node->is_view() || is_inlined[value];
  }
  return is_inlined;
}

std::vector<bool> find_widenings(const Graph& graph, const std::vector<bool>& is_free) {
  std::vector<bool> is_widening(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.is_map(Fn::kCast)) {
      is_widening[node.outputs[0]] =
          is_8_bit(graph.type(node.inputs[0]).dtype) && graph.type(node.outputs[0]).dtype == DType::kF32;
    } else if (node.is_map(Fn::kSub) || node.is_map(Fn::kAdd) || node.is_map(Fn::kMul)) {
      const Node& operand = graph.producer(node.inputs[0]);
      const bool is_early = operand.inputs.empty() || operand.is_map(Fn::kCast) ||
                            graph.producer(operand.inputs[0]).is_map(Fn::kCast);
      is_widening[node.outputs[0]] = is_widening[node.inputs[0]] && is_free[node.inputs[1]] && is_early;
    }
  }
  return is_widening;
}

std::vector<bool> find_statistics(const Graph& graph) {
  std::vector<bool> is_statistic(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool follows = node.is<op::Map, op::Reshape>() &&
                         std::ranges::any_of(node.inputs, [&](ValueId input) { return is_statistic[input]; });
    if (follows || node.is<op::Reduce>()) is_statistic[node.outputs[0]] = true;
  }
  return is_statistic;
}

class EpilogueFinder {
 public:
  explicit EpilogueFinder(const Analysis& analysis)
      : analysis_(analysis),
        graph_(analysis.graph),
        taken_(graph_.nodes.size()),
        is_output_(graph_.values.size()) {
    for (const Output& output : graph_.outputs) is_output_[output.value] = true;
  }

  // Walks forward in node order. Whenever no reader is pending, all that came before leads to one value
  // alone.
  Epilogue follow(NodeId anchor) {
    constexpr size_t kMostMembers = 48;
    std::vector<NodeId> members;
    size_t closed = 0;
    std::set<NodeId> pending;
    for (ValueId value = graph_.nodes[anchor].outputs[0];
         !is_output_[value] && members.size() < kMostMembers;) {
      pending.insert(analysis_.users[value].begin(), analysis_.users[value].end());
      if (pending.empty()) break;
      const NodeId next = *pending.begin();
      pending.erase(pending.begin());
      const Node& node = graph_.nodes[next];
      // Maps and reshapes keep the row-major position on every path; a transpose must be on the only path.
      const bool keeps_position =
          node.is<op::Map, op::Reshape>() || (node.is<op::Transpose>() && pending.empty());
      if (!keeps_position || taken_[next] || analysis_.device[next] != analysis_.device[anchor]) break;
      members.push_back(next);
      value = node.outputs[0];
      // A trailing view or widening is free for later kernels, but an output would need a copy.
      if (pending.empty() && ((node.is<op::Map>() && !analysis_.is_widening[value]) || is_output_[value]))
        closed = members.size();
    }
    members.resize(closed);
    for (const NodeId member : members) taken_[member] = true;
    return {anchor, std::move(members)};
  }

 private:
  const Analysis& analysis_;
  const Graph& graph_;
  std::vector<bool> taken_, is_output_;
};

}  // namespace

std::vector<bool> find_tied_weights(const Graph& graph) {
  std::vector<bool> is_table(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Gather>()) continue;
    const ValueId base = graph.under_views(node.inputs[0]);
    const auto* constant = graph.producer(base).as<op::Constant>();
    if (constant != nullptr && is_float(constant->weight.dtype()) &&
        constant->weight.size() >= kLeastTiedElements)
      is_table[base] = true;
  }
  std::vector<bool> is_tied(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!node.is<op::MatMul>()) continue;
    const ValueId base = graph.under_views(node.inputs[1]);
    is_tied[base] = is_table[base];
  }
  return is_tied;
}

Analysis::Analysis(const Graph& source, const SiteOf& site_of, const op::Loop* loop)
    : graph(source),
      loop(loop),
      users(graph.users()),
      orders(assign_layouts(graph)),
      is_tied(find_tied_weights(graph)),
      storage(assign_storage_types(graph, site_of, is_tied)),
      is_free(find_free_values(graph)),
      is_inlined(find_inlined_values(graph, is_free)),
      is_widening(find_widenings(graph, is_free)),
      reads(count_reads(graph, is_widening)),
      is_statistic(find_statistics(graph)),
      states(find_state_updates(graph, site_of)),
      is_in_state(graph.values.size()) {
  for (const StateUpdate& state : states) {
    for (const ValueId value : state.chain) {
      is_in_state[value] = state.kind != StateLayout::Update::kReplaced;
      storage[value] = state.storage;
      std::ranges::sort(orders[value]);
    }
  }
  int stages = 0;
  for (const Node& node : graph.nodes) {
    device.push_back(site_of(node).device);
    if (loop != nullptr && appends(node)) {
      // As the carried value has them, so that the two can share their memory.
      storage[node.outputs[0]] = graph.type(node.outputs[0]).dtype;
      std::ranges::sort(orders[node.outputs[0]]);
    }
    stage.push_back(stages);
    stages += node.defined_symbols().empty() ? 0 : 1;
  }
  // Of two GEMMs that meet in a sum, the later one takes it, since only then is the other's result there.
  EpilogueFinder finder(*this);
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    if (!graph.nodes[id].is<op::MatMul, op::Conv>()) continue;
    Epilogue epilogue = finder.follow(id);
    const ValueId root = graph.nodes[epilogue.members.empty() ? id : epilogue.members.back()].outputs[0];
    epilogues.emplace(root, std::move(epilogue));
  }
}

bool Analysis::is_loop_node(const Node& node) {
  return node.is_view() ||
         node.is<op::Iota, op::DimValue, op::Map, op::Pad, op::Concat, op::Gather, op::Reduce>();
}

bool Analysis::is_stored_as_operand(ValueId value) const {
  const Node& node = graph.producer(value);
  if (!node.is_map(Fn::kCast) || !is_float(storage[value])) return false;
  if (is_in_state[node.inputs[0]] && graph.type(value).dtype == DType::kF32)
    return storage[node.inputs[0]] == storage[value];
  if (size_of(storage[value]) != 2) return false;
  const ValueId operand = graph.under_views(node.inputs[0]);
  // Other float32 values are better rounded by the kernel that computes them.
  return storage[operand] == storage[value] &&
         (graph.type(operand).dtype == storage[value] ||
          graph.producer(operand).as_composite<op::Attention>() != nullptr);
}

bool Analysis::appends(const Node& node) const {
  const auto* concat = node.as<op::Concat>();
  if (concat != nullptr && is_in_state[node.outputs[0]]) return true;
  if (loop == nullptr || concat == nullptr || !graph.producer(node.inputs[0]).is<op::Input>()) return false;
  const Shape& shape = graph.type(node.inputs[0]).shape;
  return contains(loop->symbols, shape[concat->axis]) && product(std::span(shape).first(concat->axis)) == 1;
}

bool Analysis::is_assembled(const Node& node) const {
  constexpr size_t kMostSelected = 4;
  const auto from_conv = [&](ValueId part) {
    const auto found = epilogues.find(part);
    return found != epilogues.end() && graph.nodes[found->second.anchor].is<op::Conv>();
  };
  constexpr int64_t kSmall = 4096;
  constexpr size_t kMostSelectedIfSmall = 16;
  if (!node.is<op::Concat>()) return false;
  if (appends(node)) return true;
  const bool small = product(graph.type(node.outputs[0]).shape).opt() <= kSmall;
  const auto shares_buffer = [&](ValueId part) {
    return graph.producer(part).is<op::Concat>() && reads[part] > 1;
  };
  return node.inputs.size() > (small ? kMostSelectedIfSmall : kMostSelected) ||
         (!small && shares_buffer(node.inputs[0])) || std::ranges::any_of(node.inputs, from_conv);
}

}  // namespace castiron
