#include "frontends/onnx/schedule.h"

#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace castiron::onnx {
namespace {

using Producers = std::unordered_map<std::string_view, int>;

void add_outer_names(const pb::Graph& graph, Names& names) {
  std::unordered_set<std::string_view> seen;
  for (const pb::ValueInfo& input : graph.inputs()) seen.insert(input.name());
  for (const pb::Tensor& tensor : graph.initializers()) seen.insert(tensor.name());
  for (const pb::SparseTensor& tensor : graph.sparse_initializers()) seen.insert(tensor.values().name());
  for (const pb::Node& node : graph.nodes()) seen.insert(node.outputs().begin(), node.outputs().end());
  const auto add = [&](const Names& read) {
    for (const std::string_view name : read) {
      if (seen.insert(name).second) names.push_back(name);
    }
  };
  for (const pb::Node& node : graph.nodes()) add(names_read(node));
  add(names_of(graph.outputs()));
}

Producers find_producers(const Nodes& nodes) {
  Producers producers;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].outputs()) {
      if (name.empty() || producers.emplace(name, index).second) continue;
      fail_invalid("the tensor '{}' is produced twice, by {} and by {}; rename one of them", name,
                   source_of(nodes[producers[name]]).to_string(), source_of(nodes[index]).to_string());
    }
  }
  return producers;
}

std::vector<int> producers_of(const Names& names, const Producers& producers) {
  std::vector<int> indices;
  for (const std::string_view name : names) {
    if (const auto found = producers.find(name); found != producers.end()) indices.push_back(found->second);
  }
  return indices;
}

}  // namespace

Source source_of(const pb::Node& node) {
  const bool unnamed = node.name().empty() && !node.outputs().empty();
  return {node.op_type(), unnamed ? node.outputs(0) : node.name()};
}

Names names_of(const google::protobuf::RepeatedPtrField<pb::ValueInfo>& infos) {
  Names names;
  for (const pb::ValueInfo& info : infos) names.emplace_back(info.name());
  return names;
}

Names names_read(const pb::Node& node) {
  Names names(node.inputs().begin(), node.inputs().end());
  for (const pb::Attribute& attribute : node.attributes()) {
    if (attribute.has_graph()) add_outer_names(attribute.graph(), names);
  }
  return names;
}

std::vector<const pb::Node*> schedule(const Nodes& nodes, const Names& wanted, const Names& given) {
  enum class State : uint8_t { kNeedless, kNeeded, kOpen, kDone };
  Producers producers = find_producers(nodes);
  for (const std::string_view name : given) producers.erase(name);
  std::vector<State> states(nodes.size(), State::kNeedless);
  std::vector<std::vector<int>> awaited(nodes.size());
  std::vector<int> stack = producers_of(wanted, producers);
  while (!stack.empty()) {
    const int index = stack.back();
    stack.pop_back();
    if (std::exchange(states[index], State::kNeeded) == State::kNeeded) continue;
    awaited[index] = producers_of(names_read(nodes[index]), producers);
    stack.insert(stack.end(), awaited[index].begin(), awaited[index].end());
  }
  std::vector<const pb::Node*> order;
  for (int first = 0; first < nodes.size(); ++first) {
    if (states[first] == State::kNeeded) stack.push_back(first);
    while (!stack.empty()) {
      const int index = stack.back();
      states[index] = awaited[index].empty() ? State::kDone : State::kOpen;
      if (states[index] == State::kDone) {
        order.push_back(&nodes[index]);
        stack.pop_back();
        continue;
      }
      const int next = awaited[index].back();
      awaited[index].pop_back();
      if (states[next] == State::kOpen)
        fail_invalid("the graph has a cycle: {} needs its own result", source_of(nodes[next]).to_string());
      if (states[next] == State::kNeeded) stack.push_back(next);
    }
  }
  return order;
}

}  // namespace castiron::onnx
