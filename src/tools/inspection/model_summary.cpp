#include "tools/inspection/model_summary.h"

#include <algorithm>
#include <set>

#include "ir/print.h"
#include "precision/layers.h"

namespace castiron {
namespace {

TensorInfo info_of(const std::string& name, const TensorType& type) {
  TensorInfo info{.name = name, .dtype = type.dtype};
  for (const Dim& extent : type.shape) {
    const Interval range = extent.range();
    Axis& axis = info.axes.emplace_back(Axis{.min = std::max<int64_t>(range.min, 0), .opt = extent.opt()});
    if (!extent.is_constant()) axis.name = extent.to_string();
    // Arithmetic on an unbounded symbol gives a bound that is finite but means nothing.
    const auto unbounded = [](const Dim& symbol) { return symbol.range().max >= kUnbounded; };
    if (std::ranges::none_of(extent.symbols(), unbounded)) axis.max = range.max;
  }
  return info;
}

void count_primitives(const Graph& graph, GraphSummary& summary) {
  for (const Node& node : graph.nodes) {
    if (node.is<op::Input>()) continue;
    const std::string text = to_string(node.op);
    ++summary.primitives[text.substr(0, text.find(' '))];
    if (const auto* constant = node.as<op::Constant>())
      summary.weight_bytes += constant->weight.stored().byte_size();
    for (const Graph* inner : subgraphs(node.op)) count_primitives(*inner, summary);
  }
}

}  // namespace

GraphSummary summarize(const Graph& graph) {
  GraphSummary summary;
  for (const ValueId input : graph.inputs) {
    const op::Input& declared = *graph.producer(input).as<op::Input>();
    TensorInfo& info = (declared.is_state ? summary.states : summary.inputs)
                           .emplace_back(info_of(declared.name, declared.type));
    if (declared.is_optional) info.axes.erase(info.axes.begin());
    info.has_default = declared.fallback.has_value();
    info.is_optional = declared.is_optional || info.has_default;
  }
  for (const Output& output : graph.outputs) {
    if (!output.is_state) summary.outputs.push_back(info_of(output.name, graph.type(output.value)));
  }
  count_primitives(graph, summary);
  return summary;
}

std::optional<Precision> stated_precision(const Graph& graph) {
  std::set<DType> types;
  for_each_node(graph, [&](const Graph& owner, const Node& node) {
    if (node.is<op::MatMul, op::Conv>()) types.insert(owner.type(node.inputs[1]).dtype);
  });
  if (types.contains(DType::kF16) == types.contains(DType::kBF16)) return std::nullopt;
  return types.contains(DType::kF16) ? Precision::kFp16 : Precision::kBf16;
}

ModelSummary inspect_model(const std::filesystem::path& path, ImportOptions options) {
  ModelSummary summary{list_model(path, options)};
  std::map<std::string, int64_t> times_named;
  const std::map<std::string, int64_t> repeated = summary.listing.repeated_names();
  options.on_fault = [&](const Source& node, const std::string& reason) {
    const int64_t namesakes = repeated.contains(node.name) ? repeated.at(node.name) : 1;
    if (times_named[node.to_string()]++ < namesakes) summary.faults.push_back({node, reason});
  };
  try {
    const Graph graph = import_model(path, options);
    if (summary.faults.empty()) summary.graph = summarize(graph);
  } catch (const Error& error) {
    if (!summary.faults.empty()) return summary;
    const bool has_options = !options.shapes.empty() || !options.inputs.empty() || !options.outputs.empty() ||
                             !options.constants.empty();
    if (has_options || format_of_model(path) >= ModelFormat::kTvm) throw;
    summary.problem = error.what();
  }
  return summary;
}

}  // namespace castiron
