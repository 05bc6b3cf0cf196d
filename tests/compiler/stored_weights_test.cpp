// How a plan stores weights: by name, no wider than the model has them, and once.
#include <gmock/gmock.h>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "frontends/lowerings/quantization.h"

namespace castiron::test {
namespace {

constexpr int64_t kVocabulary = 1000;
constexpr int64_t kWidth = 128;

Val named_weights(Builder& b, const std::string& name, DType dtype, std::vector<int64_t> shape) {
  return b.constant(random_tensor(dtype, std::move(shape), 1, 0.1), name);
}

int64_t weight_bytes(const Plan& plan) { return summarize(plan).variants.at(0).weight_bytes; }

enum class Head : uint8_t { kViewOfTable, kTransposedCopy };

// An embedding, and an output layer with the same weights.
Graph language_model(DType dtype, Head head) {
  Builder b;
  const Val table = named_weights(b, "embedding", dtype, {kVocabulary, kWidth});
  const Val ids = b.input("ids", {DType::kI64, {new_symbol(b, "tokens", 1, 200)}});
  const Val transposed = swap_axes(table, 0, 1);
  const Val weights = head == Head::kViewOfTable ? transposed : b.constant(b.compute(transposed), "head");
  b.add_output("logits", matmul(map(Fn::kTanh, gather(table, {ids}, 0)), weights));
  return b.finish();
}

CASTIRON_TEST_ON_EACH_DEVICE(StoredWeights);

TEST_P(StoredWeights, KeepTheirNames) {
  Builder b;
  b.add_output("y", matmul(b.input("x", {DType::kF32, {3, 64}}),
                           named_weights(b, "fc.weight", DType::kF32, {64, 64})));
  const PlanSummary summary = summarize(compile_graph(b.finish(), options()));
  // For wgmma, weights end with the padding of one tile.
  const auto size = testing::AnyOf(64 * 64 * 4, 64 * 64 * 4 + 256 * 128);
  EXPECT_THAT(summary.variants.at(0).weights, testing::ElementsAre(testing::FieldsAre("fc.weight", size)));
}

TEST_P(StoredWeights, OfSixteenBitsAreNotWidenedForFp32Arithmetic) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    Builder b;
    const auto wide = [&](const std::string& name, std::vector<int64_t> shape) {
      return cast(named_weights(b, name, dtype, std::move(shape)), DType::kF32);
    };
    const Val image = b.input("image", {DType::kF32, {2, 64, 9, 9}});
    const Val filtered = conv(image, wide("conv", {128, 64, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1});
    b.add_output("y", matmul(transpose(filtered, {0, 2, 3, 1}), wide("fc", {128, 512})));
    const Graph graph = b.finish();
    const Plan plan = compile_graph(graph, options());
    EXPECT_EQ(weight_bytes(plan), 2 * (128 * 64 * 9 + 128 * 512));
    EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph)}));
  }
}

TEST_P(StoredWeights, ThatAreTiedAreStoredOnce) {
  for (const Head head : {Head::kViewOfTable, Head::kTransposedCopy}) {
    const Graph graph = language_model(DType::kF16, head);
    const Plan plan = compile_graph(graph, options_for(GetParam(), Precision::kFp16));
    EXPECT_EQ(weight_bytes(plan), 2 * kVocabulary * kWidth);
    EXPECT_TRUE(plan_matches_reference(
        plan, graph, {random_feed(graph, {{"tokens", 1}}), random_feed(graph, {{"tokens", 150}})}, 5e-3));
  }
}

TEST_P(StoredWeights, InBlocksOfIntegersGiveTheirValues) {
  Builder b;
  const Val steps = b.constant(random_tensor(DType::kI8, {128, 96}, 1, 100), "steps");
  const QuantizationParameters blocks{random_weights(b, {4, 96}, 0.01),
                                      b.constant(random_tensor(DType::kI8, {4, 96}, 2, 100)), 0, 32};
  b.add_output("y", matmul(b.input("x", {DType::kF32, {5, 128}}), dequantize(steps, blocks)));
  const Graph graph = b.finish();
  EXPECT_TRUE(matches_reference(graph, options(), {random_feed(graph)}));
}

TEST(GpuTactics, ReadATiedWeightWhereItLies) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  const Graph graph = language_model(DType::kF16, Head::kViewOfTable);
  const std::vector feeds{random_feed(graph, {{"tokens", 1}}), random_feed(graph, {{"tokens", 150}})};
  expect_tactics_match_reference(graph, Precision::kFp16, "*mma_*", feeds, 5e-3);
}

TEST(StoredWeightsWithoutGpu, ATiedWeightIsStoredOnceOnEachGeneration) {
  for (const std::string target : {"sm_80", "sm_90"}) {
    CompileOptions options = options_for("cuda", Precision::kFp16);
    options.targets = {target};
    EXPECT_EQ(weight_bytes(compile_graph(language_model(DType::kF16, Head::kTransposedCopy), options)),
              2 * kVocabulary * kWidth);
  }
}

}  // namespace
}  // namespace castiron::test
