// The reference evaluator: each primitive computed plainly, one node at a time. It is the meaning that passes
// and kernels are tested against, and it folds constants. Float sums and products accumulate in float64.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace castiron {

class SymbolValues {
 public:
  /// Gives `dim` a value if it is a symbol.
  void bind(const Dim& dim, int64_t value);
  int64_t operator()(const Dim& dim) const;
  std::vector<int64_t> operator()(const Shape& shape) const;

 private:
  std::unordered_map<int, int64_t> values_;
};

/// The graph's outputs for its inputs, both in order. Symbols take their values from the inputs' shapes.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

std::vector<Tensor> evaluate_node(const Graph& graph, const Node& node, std::span<const Tensor> operands,
                                  SymbolValues& symbols);

/// The multiplications behind each result of a MatMul or Conv of static shape; 0 for other nodes.
double products_per_result(const Graph& graph, const Node& node);

/// The result, of `shape`, of a view, Pad, Concat, Gather or Scatter.
Tensor move_elements(const Op& op, std::span<const Tensor> operands, const std::vector<int64_t>& shape,
                     const SymbolValues& symbols);

}  // namespace castiron
