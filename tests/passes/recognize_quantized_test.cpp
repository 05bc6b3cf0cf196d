#include <algorithm>
#include <cmath>

#include "frontends/lowerings/quantization.h"
#include "ir/quantized.h"
#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(RecognizeQuantized);

Val steps_of(Builder& builder, std::vector<int64_t> shape, DType dtype) {
  return builder.constant(converted(random_tensor(DType::kU8, std::move(shape), 7, 256), dtype));
}

int count_int8_gemms(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return node.is<op::MatMul, op::Conv>() && graph.type(node.inputs[1]).dtype == DType::kI8;
  }));
}

TEST_P(RecognizeQuantized, ConvolutionsWithEveryKindOfZeroPoint) {
  const Val x = input({extent("batch", 2), 4, extent("height", 6), 5});
  const Val scales = map(Fn::kAbs, weights({6, 1, 1, 1})) / 100;
  std::vector<Val> results;
  for (const auto& [dtype, zero] : {std::pair{DType::kU8, 0},
                                    {DType::kU8, 128},
                                    {DType::kU8, 77},
                                    {DType::kI8, 0},
                                    {DType::kI8, -128},
                                    {DType::kI8, -5}}) {
    const Val w = dequantize({steps_of(builder_, {6, 4, 3, 3}, DType::kI8), scales, {}});
    results.push_back(
        conv(dequantize(quantize(x, 1.0 / 64, zero, dtype)), w, {{1, 2}, {1, 1}, {1, 0}, {1, 2}}));
  }
  EXPECT_EQ(count_int8_gemms(check(recognize_quantized, results, 1e-4)), 6);
}

TEST_P(RecognizeQuantized, WeightsWithZeroPointsOfTheirOwn) {
  const Val x = dequantize(quantize(input({extent("batch", 2), 4, 5, 8}), 0.02, 100, DType::kU8));
  const auto w = [&](std::vector<int64_t> shape, std::vector<int64_t> zeros) {
    return dequantize({steps_of(builder_, std::move(shape), DType::kU8), builder_.scalar(0.01, DType::kF32),
                       steps_of(builder_, std::move(zeros), DType::kU8)});
  };
  const Graph graph = check(recognize_quantized,
                            {matmul(x, swap_axes(w({3, 8}, {3, 1}), 0, 1)),
                             conv(x, w({6, 4, 3, 3}, {}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}}),
                             conv(x, w({6, 2, 3, 3}, {6, 1, 1, 1}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 2})},
                            1e-4);
  EXPECT_EQ(count_int8_gemms(graph), 5);
}

TEST_P(RecognizeQuantized, PoolsAndPadsTheSteps) {
  const Val x = dequantize(quantize(input({extent("rows", 7), 8}), 0.02, 9, DType::kI8));
  const Val pooled =
      reduce(Fn::kMax, window(pad(x, {1, 0}, {1, 0}, scalar_like(x, -HUGE_VAL)), {{0, 3, 2, 1}}), {2});
  const Val rows = pad(squeeze(pooled, 2), {0, 1}, {0, 0}, scalar_like(x, 0));
  const Val w = dequantize({steps_of(builder_, {9, 3}, DType::kI8), scalar_like(x, 0.5), {}});
  EXPECT_EQ(count_int8_gemms(check(recognize_quantized, {matmul(rows, w)}, 1e-4)), 1);
}

TEST_P(RecognizeQuantized, SkipsOnlyRoundTripsThatChangeNothing) {
  const auto round_trip = [&](Val x, double scale, int zero) {
    const QuantizationParameters parameters{builder_.scalar(scale, DType::kF32),
                                            builder_.scalar(zero, DType::kI8)};
    return dequantize(quantize(x, parameters, to_integers({-128, 127}, DType::kI8)), parameters);
  };
  const Val pooled = reduce(Fn::kMax, round_trip(input({extent("n", 3), 4}), 0.02, 9), {1});
  const Graph graph = check(recognize_quantized, {round_trip(pooled, 0.02, 9), round_trip(pooled, 0.03, 9),
                                                  round_trip(pooled, 0.02, 100)});
  EXPECT_EQ(
      std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as_composite<op::Quantize>(); }),
      3);
}

TEST_P(RecognizeQuantized, AResidualReadsTheStepsThatTheConvolutionReads) {
  const QuantizationParameters parameters{builder_.scalar(0.02, DType::kF32),
                                          builder_.scalar(-128, DType::kI8)};
  const Val x =
      dequantize(quantize(input({1, 4, 5, 5}), parameters, to_integers({-128, 127}, DType::kI8)), parameters);
  const Val w =
      dequantize({steps_of(builder_, {4, 4, 1, 1}, DType::kI8), builder_.scalar(0.01, DType::kF32), {}});
  const Graph graph = check(recognize_quantized, {conv(x, w, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}) + x}, 1e-4);
  EXPECT_EQ(std::ranges::count_if(graph.nodes, [](const Node& node) { return node.is_map(Fn::kSaturate); }),
            1);
  EXPECT_EQ(count_nodes<op::Composite>(graph), 0);
}

TEST_P(RecognizeQuantized, LeavesWhatIntegersCannotCompute) {
  const Val steps = input({extent("rows", 3), 8}, DType::kU8);
  const Val one = builder_.scalar(1, DType::kF32);
  const Val w = steps_of(builder_, {8, 3}, DType::kI8);
  const Graph graph = check(recognize_quantized,
                            {matmul(dequantize({steps, one, one * 127.5}), dequantize({w, one, {}})),
                             matmul(dequantize({steps, weights({8}), {}}), dequantize({w, one, {}})),
                             matmul(dequantize({steps, one, {}}), dequantize({w, weights({8, 1}), {}}))});
  EXPECT_EQ(count_int8_gemms(graph), 0);
}

}  // namespace
}  // namespace castiron::test
