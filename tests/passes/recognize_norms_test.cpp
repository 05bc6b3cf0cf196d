#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(RecognizeNorms);

const op::Normalize& norm_of(const Graph& graph) {
  return std::get<op::Normalize>(find_node(graph, "normalize").as<op::Composite>()->kind);
}

Val square(Val x) { return map(Fn::kPow, x, scalar_like(x, 2)); }

Val layer_norm(Val x, const std::vector<int>& axes) {
  const Val centered = x - mean(x, axes);
  return centered / map(Fn::kSqrt, mean(square(centered), axes) + 0.125);
}

TEST_P(RecognizeNorms, FindsPyTorchsLayerNorm) {
  const Val y = layer_norm(input({extent("b", 2), 3, 12}) * 2, {2}) * weights({12});
  const Graph graph = check(optimized, {y + weights({12})});
  EXPECT_EQ(work_outline(graph), "mul normalize mul add");
  EXPECT_EQ(norm_of(graph).epsilon, 0.125);
  EXPECT_TRUE(norm_of(graph).centered);
}

TEST_P(RecognizeNorms, FindsAnInstanceNormOfAnySize) {
  const Graph graph = check(optimized, {layer_norm(input({2, 3, extent("h", 4), extent("w", 5)}), {2, 3})});
  EXPECT_EQ(outline(graph), "normalize");
  EXPECT_EQ(norm_of(graph).axes, (std::vector{2, 3}));
}

TEST_P(RecognizeNorms, FindsOneInFloat16) {
  const Val x = input({extent("b", 2), 12}, DType::kF16);
  EXPECT_EQ(outline(check(optimized, {layer_norm(x, {1})}, 3e-3)), "normalize");
}

TEST_P(RecognizeNorms, FindsTensorFlowsMoments) {
  const Val x = input({extent("b", 2), 3, 12});
  const Val average = mean(x, {2});
  const Val factor = map(Fn::kRsqrt, mean(square(x - average), {2}) + 1e-3) * weights({12});
  EXPECT_EQ(work_outline(check(optimized, {x * factor + (weights({12}) - average * factor)})),
            "normalize mul add");
}

TEST_P(RecognizeNorms, FindsAVarianceFromTheMeanSquare) {
  const Val x = input({extent("b", 2), 12});
  const Val variance = maximum(0, mean(x * x, {1}) - square(mean(x, {1})));
  const Val y = (x - mean(x, {1})) * (map(Fn::kRsqrt, variance + 1e-3) * weights({12}));
  EXPECT_EQ(work_outline(check(optimized, {y})), "normalize mul");
}

TEST_P(RecognizeNorms, FindsAnRmsNormBetweenCasts) {
  const Val x = cast(input({extent("b", 2), 12}, DType::kF16), DType::kF32);
  const Val y = cast(x * (1 / map(Fn::kSqrt, mean(square(x), {1}) + 1e-6)), DType::kF16);
  const Graph graph = check(optimized, {weights({12}, DType::kF16) * y}, 2e-3);
  EXPECT_EQ(work_outline(graph), "normalize mul");
  EXPECT_FALSE(norm_of(graph).centered);
}

TEST_P(RecognizeNorms, KeepsLookalikes) {
  const Val x = input({extent("b", 3), 12});
  const Val centered = x - mean(x, {1});
  const Val variance = mean(square(centered), {1});
  const Val unbiased = reduce(Fn::kAdd, square(centered), {1}) / 11;
  const Graph graph =
      check(optimized, {centered / map(Fn::kSqrt, unbiased + 0.1), x / map(Fn::kSqrt, variance + 0.1),
                        centered / (map(Fn::kSqrt, variance) + 0.1),
                        (x - mean(x, {0})) / map(Fn::kSqrt, variance + 0.1)});
  EXPECT_EQ(count_nodes<op::Composite>(graph), 0);
}

}  // namespace
}  // namespace castiron::test
