// The constant matrices that GEMMs multiply by and that Gathers take rows of.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace castiron {

/// Element [k, column] is number `offset + k * k_stride + column * column_stride` of the weight. The rows of
/// an embedding table are its columns, so a table that is tied to a GEMM is one matrix for both.
struct WeightMatrix {
  const Weight* weight = nullptr;
  int64_t size_k = 0, columns = 0;
  int64_t offset = 0, k_stride = 0, column_stride = 0;

  /// Null unless it is all of the weight's blocks().
  const BlockMatrix* blocks() const;
  auto operator<=>(const WeightMatrix&) const = default;
};

/// None unless the node is a MatMul or a Gather with such an operand, of floats.
std::optional<WeightMatrix> weight_matrix_of(const Graph& graph, const Node& node);

/// The graph with the blocks that `pack` gives, if any, in place of each matrix. It is asked once for each.
std::optional<Graph> with_block_matrices(
    const Graph& graph, const std::function<std::optional<BlockMatrix>(const WeightMatrix&)>& pack);

}  // namespace castiron
