// A language model's output layer usually shares its weights with the input embedding. Some exporters write
// them twice, the second time transposed.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

const Weight* matrix_under(Expr x) {
  const auto* constant = skip_views(x).as<op::Constant>();
  return constant != nullptr && constant->weight.shape().size() == 2 && !constant->weight.is_encoded() &&
                 !constant->weight.is_refittable() && constant->weight.size() >= kLeastTiedElements
             ? &constant->weight
             : nullptr;
}

// Whether `copy` is `table`, or with `transposed` its transpose. Other weights differ in their first
// elements.
bool repeats(const Tensor& copy, const Tensor& table, bool transposed) {
  const int64_t rows = table.shape()[0];
  const int64_t columns = table.shape()[1];
  if (copy.dtype() != table.dtype() || copy.size() != table.size() ||
      copy.shape()[0] != (transposed ? columns : rows))
    return false;
  if (!transposed) return std::memcmp(copy.data(), table.data(), table.byte_size()) == 0;
  // A band of rows at a time, so that both sides stay in the cache.
  constexpr int64_t kBand = 32;
  const size_t width = size_of(table.dtype());
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row) {
        if (std::memcmp(copy.data() + (column * rows + row) * width,
                        table.data() + (row * columns + column) * width, width) != 0)
          return false;
      }
    }
  }
  return true;
}

struct Tie {
  ValueId table;
  bool transposed;
};

}  // namespace

std::optional<Graph> tie_weights(const Graph& graph) {
  std::vector<Expr> tables;
  for (const Node& node : graph.nodes) {
    if (node.is<op::Gather>() && matrix_under({graph, node.inputs[0]}) != nullptr)
      tables.push_back(skip_views({graph, node.inputs[0]}));
  }
  std::map<ValueId, Tie> ties;
  for (const Node& node : graph.nodes) {
    const Weight* weights = node.is<op::MatMul>() ? matrix_under({graph, node.inputs[1]}) : nullptr;
    if (weights == nullptr) continue;
    const Expr copy = skip_views({graph, node.inputs[1]});
    if (contains(tables, copy)) continue;
    for (const Expr table : tables) {
      for (const bool transposed : {true, false}) {
        if (!ties.contains(copy.id()) && table.dtype() == copy.dtype() &&
            repeats(weights->stored(), weight_of(table).stored(), transposed))
          ties[copy.id()] = {table.id(), transposed};
      }
    }
  }
  if (ties.empty()) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto found = node.is<op::Constant>() ? ties.find(node.outputs[0]) : ties.end();
    if (found == ties.end()) return Val();
    // The table may come later in the graph than its copy.
    const Tie& tie = found->second;
    if (!rewriter[tie.table]) rewriter.copy(graph.producer(tie.table));
    return tie.transposed ? swap_axes(rewriter[tie.table], 0, 1) : rewriter[tie.table];
  });
}

}  // namespace castiron
