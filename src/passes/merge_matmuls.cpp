#include <map>
#include <unordered_map>

#include "base/text.h"
#include "ir/math.h"
#include "ir/recipe_math.h"
#include "ir/rewrite.h"
#include "passes/linear.h"
#include "passes/passes.h"
#include "passes/weight_matrices.h"

namespace castiron {
namespace {

using Group = std::vector<Linear>;

// One tensor for each member, side by side. They are read from the source graph because most of them come
// after the first GEMM.
template <class PartOf>
Recipe side_by_side(const Group& group, PartOf part_of) {
  std::vector<Recipe> parts;
  for (const Linear& member : group) parts.push_back(part_of(member, member.gemm.shape().back().value()));
  return concatenate(std::move(parts), 1);
}

// It is stored as narrowly as all of its parts are.
Weight joined_weights(const Group& group, const std::string& name) {
  const DType dtype = group[0].weights.dtype();
  DType stored = weight_of(group[0].weights).element_dtype();
  for (const Linear& member : group)
    stored = weight_of(member.weights).element_dtype() == stored ? stored : dtype;
  const auto matrix_of = [&](const Linear& member, int64_t width) {
    return reshape(cast(recipe_of(member.weights), stored),
                   {member.weights.shape().end()[-2].value(), width});
  };
  const Weight joined(side_by_side(group, matrix_of), name);
  return stored == dtype ? joined : joined.widened();
}

Recipe bias_row_of(const Linear& member, int64_t width) {
  if (!member.bias) return Recipe(Tensor(member.gemm.dtype(), {1, width}));
  const Recipe bias = recipe_of(member.bias);
  return view(bias, {1, width}, {0, bias.size() == 1 ? 0 : 1});
}

// Null unless the member's weights are packed.
const BlockMatrix* blocks_of(const Graph& graph, const Linear& member) {
  const std::optional<WeightMatrix> matrix = weight_matrix_of(graph, member.gemm.node());
  return matrix ? matrix->blocks() : nullptr;
}

Val joined_matrix(Rewriter& rewriter, const Group& group) {
  const std::string name =
      join(group, " + ", [](const Linear& member) { return weight_of(member.weights).name(); });
  if (blocks_of(rewriter.source(), group[0]) == nullptr)
    return rewriter.builder().constant(joined_weights(group, name));
  std::vector<ColumnOf> columns;
  for (const Linear& member : group) {
    const BlockMatrix* blocks = blocks_of(rewriter.source(), member);
    for (int64_t column = 0; column < blocks->layout().columns; ++column) columns.push_back({blocks, column});
  }
  return swap_axes(rewriter.builder().constant(Weight(join_columns(columns), group[0].weights.dtype(), name)),
                   0, 1);
}

// GEMMs are joined if they agree in this: their operand, and the format and the block of packed weights.
using GroupKey = std::tuple<ValueId, WeightFormat, int64_t>;

GroupKey key_of(const Graph& graph, const Linear& member) {
  const BlockMatrix* blocks = blocks_of(graph, member);
  const BlockLayout layout = blocks != nullptr ? blocks->layout() : BlockLayout{WeightFormat::kFloat};
  return {member.gemm[0].id(), layout.format, layout.block};
}

class Merger {
 public:
  void merge(Rewriter& rewriter, const Group& group) {
    Builder& builder = rewriter.builder();
    std::vector<ValueId> matrices;
    for (const Linear& member : group) {
      matrices.push_back(member.weights.id());
      add_sources(builder, member.gemm.node());
      add_sources(builder, member.result.node());
    }
    Val& weights = joined_[matrices];
    if (!weights) weights = joined_matrix(rewriter, group);
    const bool has_bias = std::ranges::any_of(group, [](const Linear& member) { return bool{member.bias}; });
    const Val bias = has_bias ? builder.constant(Weight(side_by_side(group, bias_row_of))) : Val();
    const Val all = add_linear(rewriter[group[0].gemm[0].id()], weights, bias);

    Dim start = 0;
    for (const Linear& member : group) {
      const Dim& width = member.gemm.shape().back();
      builder.set_sources(member.result.node().sources);
      rewriter.set(member.result.id(), slice(all, -1, start, width));
      start = start + width;
    }
  }

 private:
  // Layers that share their weights go on sharing them.
  std::map<std::vector<ValueId>, Val> joined_;
};

}  // namespace

std::optional<Graph> merge_matmuls(const Graph& graph) {
  const std::vector<const Node*> sole_users = find_sole_users(graph);
  std::map<GroupKey, Group> groups;
  for (const Node& node : graph.nodes) {
    const std::optional<Linear> linear = as_linear(graph, node, sole_users);
    // Each 8-bit GEMM has scales of its own. Apart, its epilogue applies them; merged, all the int32 sums
    // would be stored and read again.
    if (linear && !is_8_bit(linear->weights.dtype())) groups[key_of(graph, *linear)].push_back(*linear);
  }
  std::unordered_map<const Node*, const Group*> by_first;
  for (const auto& [key, group] : groups) {
    if (group.size() > 1) by_first[&group[0].gemm.node()] = &group;
  }
  if (by_first.empty()) return std::nullopt;
  Merger merger;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (const auto found = by_first.find(&node); found != by_first.end())
      merger.merge(rewriter, *found->second);
    return Val();
  });
}

}  // namespace castiron
