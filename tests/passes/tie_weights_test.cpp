#include <algorithm>

#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(TieWeights);

auto count_large_constants(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) {
    return node.is<op::Constant>() && node.as<op::Constant>()->weight.size() >= kLeastTiedElements;
  });
}

TEST_P(TieWeights, TiesATransposedCopyButNotOneThatDiffersAtItsEnd) {
  const Val table = weights({600, 128});
  const Val rows = gather(table, {input({extent("n", 3)}, DType::kI64)}, 0);
  const Val copy = builder_.constant(builder_.compute(swap_axes(table, 0, 1)));
  Tensor changed = builder_.compute(swap_axes(table, 0, 1));
  changed.values<float>().back() += 1;
  const Graph result = check(tie_weights, {matmul(rows, copy), matmul(rows, builder_.constant(changed))});
  EXPECT_EQ(count_large_constants(result), 2);
}

}  // namespace
}  // namespace castiron::test
