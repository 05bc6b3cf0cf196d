#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// The values of a graph and of all its subgraphs in one numbering, with an edge wherever data flows: from an
/// operand to a result, into and out of a branch, and around a loop.
class ValueFlow {
 public:
  struct Vertex {
    const TensorType* type = nullptr;
    Node* producer = nullptr;
    std::vector<int> sources, readers;  ///< Outside control flow, the sources are the operands, in order.
    bool is_model_input = false;
  };
  using Test = std::function<bool(int vertex)>;
  enum class Direction : uint8_t { kToReaders, kToSources };

  /// Gives `graph` copies of its subgraphs, so that the producers may be edited.
  explicit ValueFlow(Graph& graph);

  int size() const { return static_cast<int>(vertices_.size()); }
  const Vertex& operator[](int vertex) const { return vertices_[vertex]; }

  /// The seeds, and what they lead to along the edges that `follows(from, to)` allows.
  std::vector<bool> reach(Direction direction, const Test& is_seed,
                          const std::function<bool(int from, int to)>& follows) const;

 private:
  int add(Graph& graph);
  void add_subgraph(const Node& node, int first, std::shared_ptr<const Graph>& subgraph);
  void connect(int source, int reader);

  std::vector<Vertex> vertices_;
};

}  // namespace castiron
