#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(OrderRows);

TEST_P(OrderRows, TransposesAfterAGemmThatIsOnlyViewed) {
  const Val product = matmul(swap_axes(input({extent("b", 2), 5, 4}), 0, 1), weights({4, 6}));
  const Graph graph = check(order_rows, {slice(product + weights({6}), 2, 0, 3)});
  EXPECT_TRUE(graph.producer(find_node(graph, "matmul").inputs[0]).is<op::Input>());
}

TEST_P(OrderRows, TransposesBeforeAGemmThatAResidualFollows) {
  const Dim b = extent("b", 2);
  const Val rows = reshape(transpose(input({b, 2, 5, 3}), {2, 0, 1, 3}), {5 * b, 6});
  const Val product = matmul(rows, weights({6, 4}));
  const Val turned = swap_axes(reshape(product + weights({4}), {5, b, 4}), 0, 1);
  const Graph graph = check(order_rows, {turned + input({b, 5, 4})});
  EXPECT_LT(outline(graph).rfind("transpose"), outline(graph).find("matmul"));
}

TEST_P(OrderRows, KeepsTheInt32SumsOfAnInt8Gemm) {
  const Dim b = extent("b", 2);
  const Val rows = swap_axes(input({b, 5, 4}, DType::kU8), 0, 1);
  const Val sums = builder_.add(op::MatMul{}, {rows, broadcast_to(weights({4, 6}, DType::kI8), {5, 4, 6})});
  const Graph graph = check(order_rows, {slice(sums, 2, 0, 3)});
  EXPECT_TRUE(graph.producer(find_node(graph, "matmul").inputs[0]).is<op::Input>());
}

TEST_P(OrderRows, KeepsAnEpilogueClosed) {
  const Val product = matmul(swap_axes(input({extent("b", 2), 5, 4}), 0, 1), weights({4, 6}));
  EXPECT_TRUE(outline(check(order_rows, {map(Fn::kTanh, product)})).ends_with("matmul tanh"));
}

}  // namespace
}  // namespace castiron::test
