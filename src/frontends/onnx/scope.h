#pragma once

#include <unordered_map>

#include "frontends/onnx/call.h"
#include "frontends/onnx/model.h"

namespace castiron::onnx {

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
  /// The first definition of a name holds. `name` must outlive the scope.
  void define(std::string_view name, Item item);
  Item find(std::string_view name);

  void import_nodes(std::span<const pb::Node* const> nodes);
  Items import_subgraph(const pb::Graph& graph, const Items& arguments);

  Item constant(const pb::Tensor& message);
  Item constant(const pb::SparseTensor& message);

 private:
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
  std::unordered_map<std::string_view, Item> items_;
  std::unordered_map<std::string_view, const pb::Tensor*> dense_;
  std::unordered_map<std::string_view, const pb::SparseTensor*> sparse_;
};

}  // namespace castiron::onnx
