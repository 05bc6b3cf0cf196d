#include "precision/ranges.h"

#include <fmt/core.h>

#include "base/numeric.h"
#include "precision/int8_layout.h"

namespace castiron {
namespace {

// For each value, the first one that has the same elements.
std::vector<ValueId> find_origins(const Graph& graph) {
  std::vector<ValueId> origins;
  for (ValueId value = 0; value < count_of(graph.values); ++value) {
    const Node& node = graph.producer(value);
    origins.push_back(node.is<op::Reshape, op::Transpose, op::Broadcast>() ? origins[node.inputs[0]] : value);
  }
  return origins;
}

}  // namespace

const float* RangedTensor::find_in(const Ranges& ranges) const {
  for (const std::string& name : names) {
    if (const auto found = ranges.find(name); found != ranges.end()) return &found->second;
  }
  return nullptr;
}

std::vector<RangedTensor> find_ranged_tensors(const Graph& graph, Precision precision) {
  std::vector<bool> is_integer;
  std::vector<bool> feeds_matmul(graph.values.size());
  std::vector<int64_t> row_lengths(graph.values.size());
  for (const Node& node : graph.nodes) {
    is_integer.push_back(is_quantizable(graph, node, precision));
    if (is_integer.back() && is_depthwise(graph, node))
      row_lengths[node.inputs[0]] = node.as<op::Conv>()->groups;
    if (!is_integer.back() || node.is<op::Conv>()) continue;
    for (const ValueId input : activations_of(node)) feeds_matmul[input] = true;
    const Dim& length = graph.type(node.inputs[0]).shape.back();
    if (node.is<op::MatMul>() && length.is_constant()) row_lengths[node.inputs[0]] = length.value();
  }
  const std::vector<Int8Use> uses = lay_out_int8(graph, is_integer, [](ValueId) { return true; });
  const std::vector<Bounds> bounds = find_bounds(graph);
  const std::vector<ValueId> origins = find_origins(graph);
  std::map<ValueId, std::vector<std::string>> names;
  for (ValueId value = 0; value < count_of(graph.values); ++value) {
    if (!graph.values[value].name.empty()) names[origins[value]].push_back(graph.values[value].name);
  }
  std::map<std::string, int> unnamed;
  std::vector<RangedTensor> tensors;
  for (ValueId value = 0; value < count_of(graph.values); ++value) {
    if (!uses[value].needs_range) continue;
    std::vector<std::string>& own = names[origins[value]];
    if (own.empty()) {
      const Sources& sources = graph.producer(origins[value]).sources;
      const std::string node = sources.empty() ? "" : sources.back()->name;
      own.push_back(fmt::format("{}#{}", node, unnamed[node]++));
    }
    const int rank = graph.type(value).rank();
    tensors.push_back({value, own, bounds[value], feeds_matmul[value] || rank < 2 ? rank - 1 : 1,
                       row_lengths[value], row_lengths[value] != 0 && !feeds_matmul[value]});
  }
  return tensors;
}

}  // namespace castiron
