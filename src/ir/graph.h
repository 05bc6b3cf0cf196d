#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/ops.h"

namespace castiron {

using ValueId = int;
using NodeId = int;

/// A node of the user's model. Errors, profiles and reports name it.
struct Source {
  std::string op_type;
  std::string name;

  /// "Conv node 'stem/conv'"
  std::string to_string() const { return op_type + " node '" + name + "'"; }
};

using Sources = std::vector<std::shared_ptr<const Source>>;

/// Appends those of `more` that `sources` lacks.
void merge_sources(Sources& sources, const Sources& more);

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Sources sources;
  /// Whether it computes in FP32 in a plan of lower precision; see precision/sensitive.h. Like the sources,
  /// this passes to the nodes that a rewrite puts in its place.
  bool keeps_fp32 = false;
  /// Whether it is part of the model's own quantization, such as the rounding in a Quantize. It passes on
  /// too.
  bool quantizes = false;
  /// Whether its lowering asks for FP32 in every plan, as a Fourier transform does. It passes on too.
  bool needs_fp32 = false;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class... T>
  bool is() const {
    return (std::holds_alternative<T>(op) || ...);
  }
  bool is_map(Fn fn) const { return is<op::Map>() && as<op::Map>()->fn == fn; }
  /// The kind of a Composite, if it is a `T`.
  template <class T>
  const T* as_composite() const {
    return is<op::Composite>() ? std::get_if<T>(&as<op::Composite>()->kind) : nullptr;
  }
  /// Whether it only re-indexes its one operand.
  bool is_view() const { return is<op::Reshape, op::Transpose, op::Broadcast, op::Slice, op::Window>(); }

  /// The symbols that get their value when this node runs.
  std::span<const Dim> defined_symbols() const;
  /// The first source, for messages.
  std::string describe() const;
};

/// Convolutions and attention count.
inline bool is_gemm(const Node& node) {
  return node.is<op::MatMul, op::Conv>() || node.as_composite<op::Attention>() != nullptr;
}

struct Value {
  TensorType type;
  NodeId producer = 0;
  std::string name;  ///< The model's name for this tensor, if it has one. Names need not be unique.
};

struct Output {
  std::string name;
  ValueId value = 0;
  /// The axes that the caller does not see in a run where their extent is 1.
  std::vector<int> vanishing;
  /// The n-th such output is the next value of the n-th input that is_state.
  bool is_state = false;
};

/// Hands out the symbols of one model, its subgraphs and its loop programs.
class SymbolTable {
 public:
  /// `symbol.id` is assigned here. Equal bounds give a constant.
  Dim add(Symbol symbol);
  /// A loop variable over [0, extent).
  Dim add_index(const Dim& extent);

 private:
  int next_id_ = 0;
};

/// Nodes in an order of execution. A node that uses a symbol comes after the node that defines it, though no
/// edge joins them, so passes keep the order. A subgraph sees its parent's symbols but none of its values.
/// Graphs are made by Builder and never edited: a pass builds a new one.
class Graph {
 public:
  CASTIRON_DECLARE_SPECIAL_MEMBERS(Graph);

  std::vector<Node> nodes;
  std::vector<Value> values;
  std::vector<ValueId> inputs;
  std::vector<Output> outputs;
  std::shared_ptr<SymbolTable> symbols = std::make_shared<SymbolTable>();

  const TensorType& type(ValueId value) const { return values[value].type; }
  const Node& producer(ValueId value) const { return nodes[values[value].producer]; }

  const op::Input& declaration(ValueId input) const { return *producer(input).as<op::Input>(); }
  /// How many of the outputs are state.
  int state_count() const;

  /// The value that `value` is a view of, or itself.
  ValueId under_views(ValueId value) const;
  /// For each value, the nodes that read it, ascending, once for each operand.
  std::vector<std::vector<NodeId>> users() const;
  /// For each value, how many operands and graph outputs it is.
  std::vector<int> use_counts() const;
};

/// The graphs inside an If or a Loop. A Composite's body is its definition and is not among them.
std::vector<std::shared_ptr<const Graph>*> subgraphs(Op& op);
std::vector<const Graph*> subgraphs(const Op& op);

/// Whether a node after `definer` uses one of the symbols that it defines.
bool are_symbols_used(const Graph& graph, NodeId definer);

/// Drops the nodes that no output needs. Inputs and Require nodes stay, as do nodes whose symbols are used.
Graph remove_dead_nodes(Graph graph);

}  // namespace castiron
