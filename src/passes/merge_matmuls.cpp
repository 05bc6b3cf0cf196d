#include <map>
#include <unordered_map>

#include "base/tensor_ops.h"
#include "base/text.h"
#include "ir/evaluate.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/linear.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using Group = std::vector<Linear>;

// One tensor for each member, side by side. They are read from the source graph because most of them come
// after the first GEMM.
template <class PartOf>
Tensor join_columns(const Group& group, PartOf part_of) {
  std::vector<Tensor> parts;
  int64_t columns = 0;
  for (const Linear& member : group) {
    const int64_t width = member.gemm.shape().back().value();
    parts.push_back(part_of(member, width));
    columns += width;
  }
  return move_elements(op::Concat{1}, parts, {parts[0].shape()[0], columns}, {});
}

// It is stored as narrowly as all of its parts are.
Weight joined_weights(const Group& group) {
  const DType dtype = group[0].weights.dtype();
  DType stored = weight_of(group[0].weights).element_dtype();
  for (const Linear& member : group)
    stored = weight_of(member.weights).element_dtype() == stored ? stored : dtype;
  const auto matrix_of = [&](const Linear& member, int64_t width) {
    return converted(elements_of(member.weights), stored)
        .reshaped({member.weights.shape().end()[-2].value(), width});
  };
  const Weight joined(join_columns(group, matrix_of), join(group, " + ", [](const Linear& member) {
                        return weight_of(member.weights).name();
                      }));
  return stored == dtype ? joined : joined.widened();
}

Tensor bias_row_of(const Linear& member, int64_t width) {
  if (!member.bias) return {member.gemm.dtype(), {1, width}};
  const Tensor bias = literal_of(member.bias);
  return strided_copy(bias, {1, width}, std::vector<int64_t>{0, bias.size() == 1 ? 0 : 1});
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
    if (!weights) weights = builder.constant(joined_weights(group));
    const bool has_bias = std::ranges::any_of(group, [](const Linear& member) { return bool{member.bias}; });
    const Val bias = has_bias ? builder.constant(join_columns(group, bias_row_of)) : Val();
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
  std::unordered_map<ValueId, Group> groups;
  for (const Node& node : graph.nodes) {
    const std::optional<Linear> linear = as_linear(graph, node, sole_users);
    // Each 8-bit GEMM has scales of its own. Apart, its epilogue applies them; merged, all the int32 sums
    // would be stored and read again.
    if (linear && !is_8_bit_integer(linear->weights.dtype())) groups[node.inputs[0]].push_back(*linear);
  }
  std::erase_if(groups, [](const auto& entry) { return entry.second.size() < 2; });
  if (groups.empty()) return std::nullopt;
  Merger merger;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto found = node.is<op::MatMul>() ? groups.find(node.inputs[0]) : groups.end();
    if (found != groups.end() && &found->second[0].gemm.node() == &node)
      merger.merge(rewriter, found->second);
    return Val();
  });
}

}  // namespace castiron
