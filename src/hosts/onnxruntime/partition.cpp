#include "hosts/onnxruntime/partition.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/onnx/element_type.h"

namespace castiron::onnxruntime {
namespace {

// Empty if a plan can take the value, or give it. A plan finds the rank of what it gives.
std::string why_not_passed(const Ort::ConstValueInfo& value, bool is_input) try {
  if (value.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR) return "is no tensor";
  const auto tensor = value.TypeInfo().GetTensorTypeAndShapeInfo();
  if (onnx::element_type(tensor.GetElementType()).narrow_bits != 0)
    return "has a type that a plan cannot pass";
  return is_input && !tensor.HasShape() ? "has no known rank" : "";
} catch (const std::exception&) {
  return "has no type that a plan can pass";
}

class Partitioner {
 public:
  Partitioner(const Ort::ConstGraph& graph, const ImportOptions& options)
      : graph_(graph), options_(options), nodes_(graph.GetNodes()), is_left_(nodes_.size()) {
    std::unordered_map<std::string, int> numbers;
    const auto number_of = [&](const Ort::ConstValueInfo& info) {
      const auto [found, is_new] = numbers.emplace(info.GetName(), count_of(values_));
      if (is_new) values_.push_back({info});
      return found->second;
    };
    for (int node = 0; node < count_of(nodes_); ++node) {
      is_left_[node] = !nodes_[node].GetEpName().empty() || nodes_[node].GetOperatorType() == "EPContext";
      Edges& edges = edges_.emplace_back();
      for (const Ort::ConstValueInfo& info : values_read(nodes_[node])) {
        if (!info.IsConstantInitializer())
          values_[edges.read.emplace_back(number_of(info))].readers.push_back(node);
      }
      for (const Ort::ConstValueInfo& info : values_given(nodes_[node]))
        values_[edges.given.emplace_back(number_of(info))].producer = node;
    }
  }

  // Leaving one node out moves the parts' edges, which may leave out others.
  Partition run() {
    std::set<std::vector<int>> accepted;
    for (size_t refused = -1; refused != result_.refusals.size();) {
      refused = result_.refusals.size();
      result_.parts.clear();
      const std::vector<int> levels = find_levels();
      std::map<int, std::vector<int>> groups;
      for (int node = 0; node < count_of(nodes_); ++node) {
        if (!is_left_[node]) groups[levels[node]].push_back(node);
      }
      for (const auto& [level, members] : groups) result_.parts.push_back(with_edges(members, levels));
      auto part = result_.parts.begin();
      const bool have_edges_moved = refused != result_.refusals.size();
      for (const auto& [level, members] : groups) {
        if (!have_edges_moved && accepted.insert(members).second) try_to_import(*part, members);
        ++part;
      }
    }
    return std::move(result_);
  }

 private:
  struct Value {
    Ort::ConstValueInfo info;
    int producer = -1;
    std::vector<int> readers;
  };

  struct Edges {
    std::vector<int> read, given;
  };

  void leave(int node, const std::string& reason) {
    if (is_left_[node]) return;
    is_left_[node] = true;
    result_.refusals.push_back(Source{nodes_[node].GetOperatorType(), nodes_[node].GetName()}.to_string() +
                               ": " + reason);
  }

  // Each node is on the lowest level that it can be. Ours have the even ones.
  std::vector<int> find_levels() const {
    std::vector<int> levels(nodes_.size());
    for (size_t node = 0; node < nodes_.size(); ++node) {
      for (const int value : edges_[node].read) {
        if (values_[value].producer >= 0)
          levels[node] = std::max(levels[node], levels[values_[value].producer]);
      }
      if ((levels[node] % 2 == 1) != is_left_[node]) ++levels[node];
    }
    return levels;
  }

  Subgraph with_edges(const std::vector<int>& members, const std::vector<int>& levels) {
    const auto is_outside = [&](int node) { return node < 0 || levels[node] != levels[members[0]]; };
    Subgraph part;
    std::set<int> inputs;
    for (const int node : members) {
      const auto check = [&](const Ort::ConstValueInfo& info, bool is_input) {
        const std::string why = why_not_passed(info, is_input);
        if (!why.empty()) leave(node, fmt::format("'{}' {}", info.GetName(), why));
      };
      part.nodes.push_back(nodes_[node]);
      for (const int value : edges_[node].read) {
        if (!is_outside(values_[value].producer)) continue;
        check(values_[value].info, true);
        if (inputs.insert(value).second) part.inputs.push_back(values_[value].info);
      }
      for (const int value : edges_[node].given) {
        const auto& [info, producer, readers] = values_[value];
        if (info.IsGraphOutput() || std::ranges::any_of(readers, is_outside))
          check(part.outputs.emplace_back(info), false);
      }
    }
    return part;
  }

  void try_to_import(const Subgraph& part, const std::vector<int>& members) {
    const size_t refused = result_.refusals.size();
    try {
      const PartModel model(graph_, part);
      ImportOptions trial{.custom_operators = options_.custom_operators};
      trial.on_fault = [&](const Source& node, const std::string& reason) {
        const std::vector<std::string>& names = model.node_names();
        leave(members.at(std::ranges::find(names, node.name) - names.begin()), reason);
      };
      model.import(trial);
    } catch (const std::exception& error) {
      if (refused != result_.refusals.size()) return;
      for (const int node : members) leave(node, error.what());
    }
  }

  const Ort::ConstGraph& graph_;
  const ImportOptions& options_;
  std::vector<Ort::ConstNode> nodes_;
  std::vector<bool> is_left_;
  std::vector<Edges> edges_;
  std::vector<Value> values_;
  Partition result_;
};

}  // namespace

Partition find_parts(const Ort::ConstGraph& graph, const ImportOptions& options) {
  return Partitioner(graph, options).run();
}

}  // namespace castiron::onnxruntime
