#include "tools/editing/onnx_editor.h"

#include <unordered_set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/onnx/element_type.h"
#include "tools/editing/onnx_file.h"

namespace castiron::onnx {
namespace {

using NameSet = std::unordered_set<std::string_view>;

// Other runtimes draw new numbers in each run, and look for DequantizeLinear behind 8-bit weights.
bool must_stay(const pb::Node& node) {
  for (const char* pattern :
       {"Random*", "Bernoulli", "Multinomial", "Dropout", "*QuantizeLinear", "DequantizeLinear"}) {
    if (matches_wildcard(pattern, node.op_type())) return true;
  }
  return std::ranges::any_of(node.attributes(), [](const pb::Attribute& attribute) {
    return std::ranges::any_of(attribute.graph().nodes(), must_stay);
  });
}

pb::Tensor message_of(std::string_view name, const Tensor& tensor) {
  pb::Tensor message;
  message.set_name(std::string(name));
  message.set_element_type(element_type(tensor.dtype()).code);
  for (const int64_t extent : tensor.shape()) message.add_shape(extent);
  message.set_raw(tensor.data(), tensor.byte_size());
  return message;
}

void sort_nodes(pb::Graph& graph) {
  Nodes sorted;
  for (const pb::Node* node : schedule(graph.nodes(), names_of(graph.outputs()))) *sorted.Add() = *node;
  graph.mutable_nodes()->Swap(&sorted);
}

void make_names_unique(pb::Model& model) {
  std::set<std::string> taken;
  std::vector<pb::Node*> clashing;
  for_each_node(model, [&](pb::Node& node) {
    if (node.name().empty() || !taken.insert(node.name()).second) clashing.push_back(&node);
  });
  std::map<std::string, int> counts;
  for (pb::Node* node : clashing) {
    const std::string stem = node->name().empty() ? node->op_type() : node->name();
    do node->set_name(fmt::format("{}_{}", stem, ++counts[stem]));
    while (!taken.insert(node->name()).second);
  }
}

}  // namespace

Editor::Editor(const std::filesystem::path& path, ImportOptions options, bool folds)
    : model_(read_whole(path)),
      cuts_(options.inputs),
      outputs_(options.outputs),
      keeps_inputs_(cuts_.empty() && outputs_.empty()) {
  const pb::Graph& graph = model_.graph();
  if (outputs_.empty()) {
    for (const pb::ValueInfo& output : graph.outputs()) outputs_.push_back(output.name());
  }
  for (const pb::ValueInfo& input : graph.inputs()) {
    for (const pb::Type::Extent& extent : input.type().tensor().shape().extents())
      axis_names_.insert(extent.name());
  }
  const Names outputs(outputs_.begin(), outputs_.end());
  Names given(cuts_.begin(), cuts_.end());
  nodes_ = schedule(graph.nodes(), outputs, given);
  learn(path, std::move(options), folds);
  for (const pb::Node* node : nodes_) {
    const auto is_known = [&](const std::string& name) {
      return name.empty() || (facts_.contains(name) && facts_.at(name).constant);
    };
    const bool is_folded = std::ranges::all_of(node->outputs(), is_known);
    for (const std::string& name : node->outputs()) {
      if (is_folded) given.emplace_back(name);
      if (!is_folded && facts_.contains(name)) facts_.at(name).constant.reset();
    }
  }
  nodes_ = schedule(graph.nodes(), outputs, given);
}

// A result is folded if it is small, or no larger than the constants that it replaces.
void Editor::learn(const std::filesystem::path& path, ImportOptions options, bool folds) {
  constexpr int64_t kSmall = 1 << 14;
  std::map<std::string_view, const pb::Node*> producers;
  NameSet unfoldable;
  for (const pb::Node* node : nodes_) {
    const bool stays =
        !folds || must_stay(*node) || std::ranges::any_of(names_read(*node), [&](std::string_view name) {
          return unfoldable.contains(name) && node->op_type() != "Shape";
        });
    for (const std::string& name : node->outputs()) {
      producers[name] = node;
      if (stays && !name.empty()) unfoldable.insert(name);
    }
  }
  std::map<std::string, int64_t> stored;
  for (const pb::Tensor& tensor : model_.graph().initializers())
    stored[tensor.name()] = element_count(std::vector(tensor.shape().begin(), tensor.shape().end()));
  options.on_fault = [](const Source&, const std::string&) {};
  options.on_tensor = [&](const std::string& name, Val value) {
    Fact& fact = facts_[name] = {value.type()};
    if (!value.builder().is_constant(value) || unfoldable.contains(name)) return;
    const pb::Node* producer = producers[name];
    const int64_t size = product(value.shape()).opt();
    int64_t replaced = producer == nullptr || producer->op_type() == "Constant" ? size : 0;
    for (int i = 0; producer != nullptr && i < producer->inputs_size(); ++i)
      replaced += stored[producer->inputs(i)];
    if (size > std::max(replaced, kSmall)) return;
    fact.constant = value.builder().constant_of(value);
    stored[name] = size;
  };
  import_model(path, options);
}

// Only the names of the inputs' axes are kept, since two other symbols may be called alike.
pb::ValueInfo Editor::describe(std::string_view name, bool fills) const {
  pb::ValueInfo info;
  info.set_name(std::string(name));
  const auto fact = facts_.find(name);
  if (fact == facts_.end()) {
    for (const auto* list :
         {&model_.graph().inputs(), &model_.graph().outputs(), &model_.graph().value_infos()}) {
      if (const auto found = std::ranges::find(*list, name, &pb::ValueInfo::name); found != list->end())
        return *found;
    }
    return info;
  }
  pb::Type::Dense& type = *info.mutable_type()->mutable_tensor();
  type.set_element_type(element_type(fact->second.type.dtype).code);
  pb::Type::Shape& shape = *type.mutable_shape();
  for (const Dim& dim : fact->second.type.shape) {
    pb::Type::Extent& extent = *shape.add_extents();
    if (dim.symbol() != nullptr && axis_names_.contains(dim.symbol()->name)) {
      extent.set_name(dim.symbol()->name);
    } else if (dim.is_constant() || fills) {
      extent.set_value(dim.opt());
    }
  }
  return info;
}

pb::Model Editor::assemble(std::span<const pb::Node* const> nodes, const Names& outputs, bool fills) const {
  constexpr int64_t kFirstWithPlainWeights = 4;
  pb::Model result;
  result.set_ir_version(std::max(model_.ir_version(), kFirstWithPlainWeights));
  *result.mutable_opsets() = model_.opsets();
  if (result.opsets().empty()) result.add_opsets()->set_version(1);
  *result.mutable_functions() = model_.functions();
  result.mutable_unknown_fields()->MergeFrom(model_.unknown_fields());
  pb::Graph& graph = *result.mutable_graph();
  graph.set_name(model_.graph().name().empty() ? "graph" : model_.graph().name());
  Names read = outputs;
  NameSet defined{""};
  for (const pb::Node* node : nodes) {
    *graph.add_nodes() = *node;
    std::ranges::copy(names_read(*node), std::back_inserter(read));
    defined.insert(node->outputs().begin(), node->outputs().end());
  }
  const NameSet needed(read.begin(), read.end());
  const auto define = [&](std::string_view name) {
    return needed.contains(name) && defined.insert(name).second;
  };
  for (const auto& [name, fact] : facts_) {
    if (fact.constant && define(name)) *graph.add_initializers() = message_of(name, *fact.constant);
  }
  NameSet weights;
  for (const pb::Tensor& tensor : model_.graph().initializers()) {
    if (contains(cuts_, tensor.name())) continue;
    weights.insert(tensor.name());
    if (define(tensor.name())) *graph.add_initializers() = tensor;
  }
  for (const pb::SparseTensor& tensor : model_.graph().sparse_initializers()) {
    if (!contains(cuts_, tensor.values().name()) && define(tensor.values().name()))
      *graph.add_sparse_initializers() = tensor;
  }
  for (const std::string_view name : names_of(model_.graph().inputs())) {
    const auto fact = facts_.find(name);
    const bool is_fixed = weights.contains(name) || (fact != facts_.end() && fact->second.constant);
    if (define(name) || (keeps_inputs_ && !fills && !is_fixed && defined.insert(name).second))
      *graph.add_inputs() = describe(name);
  }
  for (const std::string_view name : read) {
    if (define(name)) *graph.add_inputs() = describe(name, fills);
  }
  for (const std::string_view name : outputs) *graph.add_outputs() = describe(name);
  return result;
}

pb::Model Editor::whole() const {
  pb::Model result = assemble(nodes_, Names(outputs_.begin(), outputs_.end()), false);
  for (const pb::ValueInfo& output : result.graph().outputs()) {
    if (!output.has_type())
      fail_unsupported(
          "the type of '{}' is not stated, and a node before it cannot be imported; add it to the model's "
          "value_info",
          output.name());
  }
  for (const pb::Node* node : nodes_) {
    for (const std::string& name : node->outputs()) {
      if (facts_.contains(name) && !contains(outputs_, name))
        *result.mutable_graph()->add_value_infos() = describe(name);
    }
  }
  for_each_graph(result, [&](pb::Graph& graph) {
    if (&graph != &result.graph()) sort_nodes(graph);
  });
  make_names_unique(result);
  return result;
}

std::optional<pb::Model> Editor::part(std::span<const pb::Node* const> kept) const {
  NameSet read{""};
  for (const pb::Node* node : kept) {
    for (const std::string_view name : names_read(*node)) read.insert(name);
  }
  Names outputs;
  for (const pb::Node* node : kept) {
    for (const std::string& name : node->outputs()) {
      if (!read.contains(name) || contains(outputs_, name)) outputs.emplace_back(name);
    }
  }
  pb::Model result = assemble(kept, outputs, true);
  if (!std::ranges::all_of(result.graph().inputs(), &pb::ValueInfo::has_type)) return std::nullopt;
  return result;
}

}  // namespace castiron::onnx
