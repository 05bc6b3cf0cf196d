#include "compiler/state/exact_weights.h"

#include <algorithm>
#include <set>

#include "base/tensor_ops.h"
#include "ir/rewrite.h"
#include "passes/weight_matrices.h"

namespace castiron {
namespace {

bool is_worth_narrowing(const Weight& weight) {
  // A smaller one may stay in a cache.
  constexpr int64_t kLeastElements = 1 << 18;
  return !weight.is_encoded() && !weight.is_refittable() && weight.element_dtype() == DType::kF32 &&
         weight.size() >= kLeastElements &&
         std::ranges::all_of(weight.stored().values<uint32_t>(),
                             [](uint32_t bits) { return bits << 16U == 0; });
}

}  // namespace

Graph narrow_exact_weights(const Graph& graph) {
  std::set<const Weight*> matrices;
  for (const Node& node : graph.nodes) {
    if (const std::optional<WeightMatrix> matrix = weight_matrix_of(graph, node))
      matrices.insert(matrix->weight);
  }
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* constant = node.as<op::Constant>();
    if (constant == nullptr || !matrices.contains(&constant->weight) || !is_worth_narrowing(constant->weight))
      return Val();
    const Weight& wide = constant->weight;
    return rewriter.builder().constant(Weight(converted(wide.stored(), DType::kBF16), wide.name()).widened());
  });
}

}  // namespace castiron
