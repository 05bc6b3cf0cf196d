#pragma once

#include <unordered_map>

#include "frontends/onnx/call.h"
#include "frontends/onnx/model.h"

namespace castiron::onnx {

struct OpenRank;

/// What a function's nodes know of its call. The main graph has a frame too.
struct Frame {
  int opset = 0;
  std::string name_prefix;
  std::unordered_map<std::string_view, const pb::Attribute*> attributes;

  /// The attribute itself, the caller's that it refers to, or null if the caller gave none.
  const pb::Attribute* resolve(const pb::Attribute& attribute) const;
};

/// The names of one graph or function body, and the walk over its nodes.
class Scope {
 public:
  Scope(Model& model, Builder& builder, const Frame& frame)
      : model_(model), builder_(builder), frame_(frame) {}
  /// For a subgraph, which sees the names of `parent`. It is built in `nested`, or else beside the parent.
  Scope(Scope& parent, Nested* nested);

  Model& model() const { return model_; }
  Builder& builder() const { return builder_; }
  const Frame& frame() const { return frame_; }
  /// See Call::iteration().
  Val iteration() const;
  Source source_of(const pb::Node& node) const;

  /// Makes the graph's initializers known. Each is loaded when it is first read.
  void declare_initializers(const pb::Graph& graph);
  bool is_initializer(std::string_view name) const { return dense_.contains(name) || sparse_.contains(name); }
  bool knows(std::string_view name) const { return items_.contains(name); }
  /// The first definition of a name holds. `name` must outlive the scope.
  void define(std::string_view name, Item item);
  void redefine(std::string_view name, Item item) { items_.insert_or_assign(name, std::move(item)); }
  Item find(std::string_view name);
  /// The value of an initializer of this graph.
  Tensor initializer(std::string_view name) const {
    return model_.weights().weight(*dense_.at(name)).values();
  }
  /// See Call::assumed_branch().
  void assume_branch(const pb::Node& node, int branch) { branches_[&node] = branch; }
  std::optional<int> assumed_branch(const pb::Node& node) const;

  /// Afterwards the results among `kept` can be found, and most others. It stops early once `is_done`.
  void import_nodes(std::span<const pb::Node* const> nodes, const Names& kept,
                    const std::function<bool()>& is_done = {});
  Items import_subgraph(const pb::Graph& graph, const Items& arguments);

  /// With a name, it is one of the model's weights.
  Item constant(const pb::Tensor& message, std::string_view weight_name = {});
  Item constant(const pb::SparseTensor& message);

 private:
  class CaseImporter;

  /// In rank_cases.cpp. Gives how many of `nodes` it has imported.
  size_t import_cases(const OpenRank& open, std::span<const pb::Node* const> nodes, const Names& kept);
  void define_results(const pb::Node& node);
  Items import_node(const pb::Node& node);
  Items inline_function(const pb::Function& function, const pb::Node& node, const Items& arguments);
  Items import_body(const Nodes& nodes, const Names& outputs);
  Item from_parent(std::string_view name);

  Model& model_;
  Builder& builder_;
  const Frame& frame_;
  Scope* parent_ = nullptr;
  const Scope* caller_ = nullptr;
  Nested* nested_ = nullptr;
  int depth_ = 0;
  /// False inside a case of an open rank, where any further one takes its first case.
  bool tries_cases_ = true;
  std::unordered_map<const pb::Node*, int> branches_;
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_map<std::string_view, const pb::Tensor*> dense_;
  std::unordered_map<std::string_view, const pb::SparseTensor*> sparse_;
};

}  // namespace castiron::onnx
