#include <algorithm>

#include "frontends/lowerings/quantization.h"
#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(LowerQuantization);

TEST_P(LowerQuantization, KeepsALargeWeightInItsEncoding) {
  const Val steps = builder_.constant(random_tensor(DType::kI8, {128, 96}, 1, 100), "fc.steps");
  const Val weight = dequantize(steps, {weights({1, 96}), {}, 1});
  const Graph result = check(lower_quantization, {matmul(input({extent("n", 3), 128}), weight)});
  EXPECT_EQ(work_outline(result), "matmul");
  const Weight& kept = result.producer(find_node(result, "matmul").inputs[1]).as<op::Constant>()->weight;
  EXPECT_EQ(kept.name(), "fc.steps");
  EXPECT_EQ(kept.stored().dtype(), DType::kI8);
}

TEST_P(LowerQuantization, MakesArithmeticOfThatOfActivations) {
  const QuantizationParameters parameters{builder_.scalar(0.03, DType::kF32),
                                          builder_.scalar(100, DType::kU8)};
  const Val steps = quantize(input({extent("n", 30)}), parameters, to_integers({0, 255}, DType::kU8));
  EXPECT_EQ(count_nodes<op::Composite>(check(lower_quantization, {steps, dequantize(steps, parameters)})), 0);
}

}  // namespace
}  // namespace castiron::test
