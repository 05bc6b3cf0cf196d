#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text_file.h"
#include "frontends/tensorflow/inputs_and_outputs.h"
#include "tools/editing/anonymize.h"
#include "tools/editing/reducible.h"

namespace castiron {
namespace {

namespace pb = tensorflow::pb;
using tensorflow::TensorName;

pb::Value& add_attribute(pb::Node& node, const std::string& key) {
  pb::Node::Attribute& attribute = *node.add_attr();
  attribute.set_key(key);
  return *attribute.mutable_value();
}

pb::Node placeholder(const std::string& name, const TensorType& type) {
  pb::Node node;
  node.set_name(name);
  node.set_op("Placeholder");
  int code = 1;
  while (tensorflow::find_dtype(code) != type.dtype) ++code;
  add_attribute(node, "dtype").set_type(static_cast<pb::Type>(code));
  pb::Shape& shape = *add_attribute(node, "shape").mutable_shape();
  for (const Dim& extent : type.shape) shape.add_dim()->set_size(extent.opt());
  return node;
}

class ReducibleGraphDef final : public Reducible {
 public:
  ReducibleGraphDef(std::filesystem::path path, ImportOptions options)
      : path_(std::move(path)), options_(std::move(options)), model_(path_, options_) {
    if (model_.signature() != nullptr)
      fail_unsupported("'{}' is a SavedModel; freeze it to a GraphDef, and reduce that", path_.string());
    for (const std::string& name : find_sources(model_)) given_.insert(name);
    for (const std::string& name : options_.inputs) given_.insert(TensorName(name).to_string());
    for (const auto& [name, text] : options_.constants) given_.insert(TensorName(name).to_string());
    std::vector<std::string> pending = options_.outputs.empty() ? find_sinks(model_) : options_.outputs;
    std::set<const pb::Node*> needed;
    while (!pending.empty()) {
      const std::string text = std::move(pending.back());
      pending.pop_back();
      const pb::Node* node = model_.node(TensorName(text).node);
      if (node == nullptr || given_.contains(TensorName(text).to_string()) || TensorName(text).is_control ||
          !needed.insert(node).second)
        continue;
      pending.insert(pending.end(), node->input().begin(), node->input().end());
    }
    for (const pb::Node& node : model_.graph().node()) {
      if (needed.contains(&node) && node.op() != "Const") nodes_.push_back(&node);
    }
  }

  size_t node_count() const override { return nodes_.size(); }

  bool write(std::span<const int> kept, bool anonymous, const std::filesystem::path& path) override {
    pb::Graph graph;
    *graph.mutable_versions() = model_.graph().versions();
    std::set<std::string> inside;
    for (const int node : kept) inside.insert(nodes_[node]->name());
    std::map<std::string, std::string> supplied;
    for (const int number : kept) {
      pb::Node node = *nodes_[number];
      node.clear_input();
      for (const std::string& text : nodes_[number]->input()) {
        const TensorName input(text);
        const bool is_inside =
            inside.contains(std::string(input.node)) && !given_.contains(input.to_string());
        if (is_inside || model_.node(input.node) == nullptr) {
          node.add_input(text);
        } else if (!input.is_control) {
          const auto [entry, is_new] = supplied.try_emplace(input.to_string());
          if (is_new && !supply(input, inside, graph, entry->second)) return false;
          node.add_input(entry->second);
        }
      }
      add_functions(node, graph);
      *graph.add_node() = std::move(node);
    }
    if (anonymous) anonymize(graph);
    write_text(path, graph.SerializeAsString());
    return true;
  }

 private:
  // Adds a constant or a placeholder for the tensor, and gives its `name`.
  bool supply(const TensorName& tensor, const std::set<std::string>& inside, pb::Graph& graph,
              std::string& name) {
    name = tensor.node;
    const pb::Node& original = *model_.node(tensor.node);
    const bool is_given = given_.contains(tensor.to_string());
    if (is_given ? original.op() == "Placeholder" && options_.shapes.empty() && options_.constants.empty()
                 : original.op() == "Const") {
      *graph.add_node() = original;
      graph.mutable_node()->rbegin()->clear_input();
      return true;
    }
    if (tensor.index > 0 || inside.contains(name)) name += fmt::format("/output_{}", tensor.index);
    const std::optional<pb::Node>& stand_in = stand_in_for(tensor.to_string());
    if (!stand_in) return false;
    (*graph.add_node() = *stand_in).set_name(name);
    return true;
  }

  // What the nodes before it make of the tensor: a constant where it is one, as a shape must be.
  const std::optional<pb::Node>& stand_in_for(const std::string& tensor) {
    const auto [entry, is_new] = stand_ins_.try_emplace(tensor);
    if (!is_new) return entry->second;
    ImportOptions options = options_;
    options.outputs = {tensor};
    options.on_note = nullptr;
    try {
      const Graph graph = import_model(path_, options);
      const ValueId value = graph.outputs.at(0).value;
      pb::Node& node = entry->second.emplace(placeholder(tensor, graph.type(value)));
      if (const auto* constant = graph.producer(value).as<op::Constant>()) {
        pb::Tensor content;
        content.set_dtype(node.attr(0).value().type());
        *content.mutable_tensor_shape() = node.attr(1).value().shape();
        const Tensor values = constant->weight.values();
        content.set_tensor_content(values.data(), values.byte_size());
        node.set_op("Const");
        node.mutable_attr()->RemoveLast();
        *add_attribute(node, "value").mutable_tensor() = std::move(content);
      }
    } catch (const Error&) {
      entry->second.reset();
    }
    return entry->second;
  }

  void add_functions(const pb::Node& node, pb::Graph& graph) const {
    std::vector<std::string> names{node.op()};
    for (const pb::Node::Attribute& attribute : node.attr()) {
      names.push_back(attribute.value().func().name());
      for (const pb::Value::Callee& callee : attribute.value().list().func()) names.push_back(callee.name());
    }
    for (const std::string& name : names) {
      const pb::Function* function = model_.function(name);
      const auto is_it = [&](const pb::Function& each) { return each.signature().name() == name; };
      if (function == nullptr || std::ranges::any_of(graph.library().function(), is_it)) continue;
      *graph.mutable_library()->add_function() = *function;
      for (const pb::Node& inner : function->node_def()) add_functions(inner, graph);
    }
  }

  std::filesystem::path path_;
  ImportOptions options_;
  tensorflow::Model model_;
  std::set<std::string> given_;
  std::vector<const pb::Node*> nodes_;
  std::map<std::string, std::optional<pb::Node>> stand_ins_;
};

}  // namespace

std::unique_ptr<Reducible> reducible_graph_def(const std::filesystem::path& path,
                                               const ImportOptions& options) {
  return std::make_unique<ReducibleGraphDef>(path, options);
}

}  // namespace castiron
