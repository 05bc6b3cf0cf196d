#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(FoldConstants);

TEST_P(FoldConstants, ComputesChainsOfConstants) {
  const Val folded = matmul(swap_axes(weights({4, 3}), 0, 1), map(Fn::kExp, weights({4, 5}) * 2));
  const Graph graph = check(fold_constants, {input({extent("n", 2), 3, 5}) + folded});
  EXPECT_EQ(work_outline(graph), "add");
  EXPECT_EQ(count_nodes<op::Constant>(graph), 1);
}

TEST_P(FoldConstants, ScalesLargeWeights) {
  const Val scaled = cast(weights({300, 300}, DType::kF16), DType::kF32) * weights({300});
  EXPECT_EQ(outline(check(fold_constants, {scaled})), "");
}

TEST_P(FoldConstants, LeavesViewsOfLargeConstants) {
  const Val x = input({extent("n", 2), 100});
  EXPECT_EQ(outline(check(fold_constants, {matmul(x, swap_axes(weights({90, 100}), 0, 1))})),
            "transpose matmul");
}

TEST_P(FoldConstants, NeverStoresWhatGrowsLarge) {
  const Val table = weights({300, 1}) + weights({1, 300});
  const Graph graph =
      check(fold_constants, {reduce(Fn::kAdd, table, {1}), broadcast_to(weights({1, 2}), {2, 2})});
  EXPECT_EQ(outline(graph), "broadcast broadcast add reduce broadcast");
}

TEST_P(FoldConstants, KeepsOneElementOfAUniformConstant) {
  const Graph graph = check(fold_constants, {builder_.constant(Tensor(DType::kF32, {50, 40}))});
  EXPECT_EQ(outline(graph), "broadcast");
  EXPECT_EQ(find_node(graph, "constant").as<op::Constant>()->weight.size(), 1);
}

TEST_P(FoldConstants, FoldsATableThatIsSlicedAtRunTime) {
  const Dim position = extent("position", 3);
  input({position});
  const Val row = slice(map(Fn::kSin, weights({8, 4})), 0, position, 1);
  EXPECT_EQ(work_outline(check(fold_constants, {row})), "");
}

TEST_P(FoldConstants, FoldsBothResultsOfTopK) {
  const auto [values, indices] = top_k(weights({3, 6}), 1, 2, true);
  EXPECT_EQ(outline(check(fold_constants, {values, indices})), "");
}

TEST_P(FoldConstants, LeavesABadIndexToTheRun) {
  builder_.add_output("y", gather(weights({3}), {builder_.scalar(7, DType::kI64)}, 0));
  EXPECT_EQ(outline(fold_constants(builder_.finish()).value()), "gather");
}

}  // namespace
}  // namespace castiron::test
