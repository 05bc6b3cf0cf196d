#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(MergeMatmuls);

TEST_P(MergeMatmuls, JoinsGemmsWithAndWithoutBiases) {
  const Val x = input({extent("b", 2), extent("s", 3), 6});
  const Val q = matmul(x, weights({6, 4}));
  const Val k = matmul(x, swap_axes(weights({2, 6}), 0, 1));
  const Val v = matmul(x, weights({6, 3}));
  const Graph graph = check(merge_matmuls, {weights({4}) + q, k, v + 1});
  EXPECT_EQ(work_outline(graph), "matmul add");
  EXPECT_EQ(count_nodes<op::Slice>(graph), 3);
}

TEST_P(MergeMatmuls, KeepsAnAddApartIfTheGemmHasOtherUses) {
  const Val x = input({extent("b", 2), 6});
  const Val q = matmul(x, weights({6, 4}));
  const Val k = matmul(x, weights({6, 4}));
  EXPECT_EQ(work_outline(check(merge_matmuls, {q, q + weights({4}), k + 1})), "matmul add add");
}

TEST_P(MergeMatmuls, StoresSharedWeightsOnce) {
  const Val a = weights({4, 4});
  const Val b = weights({4, 4});
  Val x = input({extent("b", 2), 4});
  for (int layer = 0; layer < 2; ++layer) x = maximum(matmul(x, a), matmul(x, b));
  const Graph graph = check(merge_matmuls, {x});
  EXPECT_EQ(work_outline(graph), "matmul max matmul max");
  EXPECT_EQ(count_nodes<op::Constant>(graph), 1);
}

TEST_P(MergeMatmuls, KeepsGemmsWithOtherOperands) {
  const Val x = input({2, extent("s", 3), 6});
  const Graph graph = check(
      merge_matmuls, {matmul(x, weights({6, 4})), matmul(x, input({6, 4})), matmul(x, weights({2, 6, 4}))});
  EXPECT_EQ(count_nodes<op::MatMul>(graph), 3);
}

TEST_P(MergeMatmuls, KeepsInt8GemmsApart) {
  const Val x = input({extent("b", 2), 6}, DType::kU8);
  const auto sums = [&](int64_t columns, DType dtype) {
    return builder_.add(op::MatMul{}, {x, weights({6, columns}, dtype)});
  };
  const Graph graph = check(optimized, {sums(4, DType::kI8), sums(5, DType::kI8), sums(4, DType::kU8)});
  EXPECT_EQ(count_nodes<op::MatMul>(graph), 3);
}

}  // namespace
}  // namespace castiron::test
