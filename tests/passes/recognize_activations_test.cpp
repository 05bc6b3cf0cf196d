#include <cmath>

#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(RecognizeActivations);

Val erf_of(Val x) { return map(Fn::kErf, x); }
Val tanh_of(Val x) { return map(Fn::kTanh, x); }

TEST_P(RecognizeActivations, FindsGeluInEveryOrder) {
  const Val x = input({extent("n", 30)}) * 3;
  const double root = std::sqrt(2.0);
  const Graph graph = check(recognize_activations,
                            {x * (erf_of(x / root) + 1) * 0.5, (0.5 * x) * (1 + erf_of(x * 0.70710678)),
                             x * (0.5 + 0.5 * erf_of(x / 1.41421)), (x + x * erf_of(x / root)) / 2,
                             0.5 * x * (1 - erf_of(-x * 0.70710678))});
  EXPECT_EQ(work_outline(graph), "mul gelu gelu gelu gelu gelu");
}

TEST_P(RecognizeActivations, FindsTheTanhForm) {
  const Val x = input({extent("n", 30)});
  const Val cubed = map(Fn::kPow, x, scalar_like(x, 3));
  const Graph graph = check(optimized, {x * 0.5 * (tanh_of((x + cubed * 0.044715) * 0.7978845608) + 1),
                                        0.5 * x * (1 + tanh_of(0.79788456 * x * (1 + 0.044715 * x * x)))});
  EXPECT_EQ(outline(graph), "gelu_tanh");
}

TEST_P(RecognizeActivations, FindsGeluInFloat16) {
  const Val x = input({extent("n", 30)}, DType::kF16);
  EXPECT_EQ(outline(check(optimized, {x * (erf_of(x / std::sqrt(2.0)) + 1) * 0.5}, 3e-3)), "gelu");
}

TEST_P(RecognizeActivations, FindsSigmoids) {
  const Val x = input({extent("n", 30)});
  const Graph graph =
      check(recognize_activations,
            {1 / (1 + map(Fn::kExp, -x)), x / (map(Fn::kExp, x * -1) + 1), 1 / (1 + map(Fn::kExp, x))});
  EXPECT_EQ(outline(graph), "sigmoid sigmoid mul neg sigmoid");
}

TEST_P(RecognizeActivations, KeepsLookalikes) {
  const Dim n = extent("n", 30);
  const Val x = input({n});
  const Val y = input({n});
  const Graph graph = check(recognize_activations,
                            {x * (erf_of(x / 1.41) + 1) * 0.5, y * (erf_of(x / std::sqrt(2.0)) + 1) * 0.5,
                             x * 0.5 * (1 + tanh_of(x * 0.79788456)), 1 / (2 + map(Fn::kExp, -x))},
                            0);
  EXPECT_EQ(outline(graph).find("gelu"), std::string::npos);
  EXPECT_EQ(outline(graph).find("sigmoid"), std::string::npos);
}

}  // namespace
}  // namespace castiron::test
