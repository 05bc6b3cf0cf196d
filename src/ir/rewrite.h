#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace castiron {

/// Copies a graph node by node into a builder, in which a pass may put something else for any node.
class Rewriter {
 public:
  Rewriter(const Graph& source, Builder& builder)
      : source_(source), builder_(builder), mapped_(source.values.size()) {}

  const Graph& source() const { return source_; }
  Builder& builder() const { return builder_; }

  /// The new value for one of the source graph whose node has been visited.
  Val operator[](ValueId value) const { return mapped_[value]; }
  std::vector<Val> operands(const Node& node) const;

  /// Makes `replacement`, which must have the same type, stand for `value`.
  void set(ValueId value, Val replacement);
  void copy(const Node& node);
  /// Gives the builder the source graph's outputs, once all nodes have been visited.
  void copy_outputs() const;

 private:
  const Graph& source_;
  Builder& builder_;
  std::vector<Val> mapped_;
};

/// Gives the replacement for a node's only result, or an empty Val to keep the node. It may instead set() all
/// results itself. Nodes added meanwhile inherit the node's sources.
using Rule = std::function<Val(Rewriter&, const Node&)>;

/// Applies `rule` to each node in order, except inputs, and drops what is then dead. Subgraphs stay as they
/// are.
Graph rewrite(const Graph& graph, const Rule& rule);

/// Replaces each subgraph, innermost first, and then the graph itself by `transform` of it.
Graph transform_nested(Graph graph, const std::function<Graph(const Graph&)>& transform);

/// Copies the nodes of `graph` into `builder` with `arguments` for its inputs, and gives its outputs.
std::vector<Val> inline_graph(Builder& builder, const Graph& graph, std::span<const Val> arguments);

}  // namespace castiron
