// Every GPU tactic, forced, against the reference evaluator.
#include <cmath>

#include <numbers>
#include "base/tensor_ops.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/libraries.h"

namespace castiron::test {
namespace {

struct Family {
  std::string name, pattern;
  Precision precision;
  double tolerance;
};

class Gemms : public testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    CASTIRON_REQUIRE_GPU();
    if (GetParam().pattern.starts_with("wgmma")) {
      CASTIRON_REQUIRE_WGMMA();
    }
    const cuda::Generation card = own_generation();
    if (GetParam().pattern.starts_with("tma") && !card.has_tma) GTEST_SKIP() << "this card has no TMA";
    if (!GetParam().pattern.starts_with("simt") && !card.multiplies(matrix_dtype_of(GetParam().precision)))
      GTEST_SKIP() << "this card's tensor cores lack the type";
  }

  static void check(const Graph& graph, const std::vector<std::map<std::string, int64_t>>& sizes) {
    std::vector<std::vector<Tensor>> feeds;
    for (const auto& each : sizes) feeds.push_back(random_feed(graph, each));
    expect_tactics_match_reference(graph, GetParam().precision, GetParam().pattern, feeds,
                                   GetParam().tolerance);
  }
};

INSTANTIATE_TEST_SUITE_P(
    Gpu, Gemms,
    testing::Values(Family{"wgmma", "wgmma_*", Precision::kFp16, kHalfTolerance},
                    Family{"wgmma_bf16", "wgmma_*", Precision::kBf16, 8 * kHalfTolerance},
                    Family{"mma", "mma_*", Precision::kFp16, kHalfTolerance},
                    Family{"mma_bf16", "mma_64x*", Precision::kBf16, 8 * kHalfTolerance},
                    Family{"wgmma_tf32", "wgmma_*", Precision::kTf32, kHalfTolerance},
                    Family{"mma_tf32", "mma_128x*", Precision::kTf32, kHalfTolerance},
                    Family{"wgmma_fp32", "wgmma_*", Precision::kFp32, kExactTolerance},
                    Family{"mma_fp32", "mma_*", Precision::kFp32, kExactTolerance},
                    Family{"tma_mma", "tma_mma_*", Precision::kFp16, kHalfTolerance},
                    Family{"tma_mma_fp32", "tma_mma_64x*", Precision::kFp32, kExactTolerance},
                    Family{"simt", "simt_*", Precision::kFp32, kExactTolerance}),
    [](const auto& each) { return each.param.name; });

TEST_P(Gemms, DenseLayer) { check(dense_layer(300, 1096, 200), {{}, {{"rows", 1}}, {{"rows", 0}}}); }

TEST_P(Gemms, StridedDilatedConvolution) {
  check(conv_layer({.channels = 72, .filters = 40, .stride = 2, .dilation = 2}),
        {{}, {{"batch", 3}, {"height", 32}, {"width", 9}}});
}

TEST_P(Gemms, StridedConvolutionOfVolumes) {
  if (GetParam().precision != Precision::kBf16)
    check(conv_layer_of_rank(3, {.channels = 40, .filters = 24, .stride = 2, .dilation = 2}), {{}});
}

TEST_P(Gemms, TwoActivations) { check(batched_gemm(70, 44 * 4, 40, true), {{}, {{"batch", 0}}}); }

TEST(GpuTactics, Fp32KeepsItsInfinitiesOnTensorCores) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF32));
  Builder b;
  Tensor weights = random_tensor(DType::kF32, {64, 32}, 3);
  weights.values<float>()[5] = HUGE_VALF;
  weights.values<float>()[32 * 7 + 9] = -HUGE_VALF;
  weights.values<float>()[32 * 7 + 10] = 1;
  weights.values<float>()[32 * 8 + 11] = NAN;
  b.add_output("y", matmul(b.input("x", {DType::kF32, {20, 64}}), b.constant(weights)));
  const Graph graph = b.finish();
  std::vector<Tensor> feed = random_feed(graph);
  feed[0].values<float>()[7] = HUGE_VALF;
  feed[0].values<float>()[64 * 3 + 1] = -HUGE_VALF;
  feed[0].values<float>()[64 * 4 + 2] = NAN;
  feed[0].values<float>()[64 * 5] = 0;
  expect_tactics_match_reference(graph, Precision::kFp32, "*mma_*", {feed}, kExactTolerance);
}

class Halos : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Gpu, Halos, testing::Range(0, 7));

TEST_P(Halos, MatchTheReference) {
  CASTIRON_REQUIRE_WGMMA();
  const std::vector graphs{conv_layer({96, 24}),
                           conv_layer({64, 136, 3, 1, 2}),
                           conv_layer({24, 5, 5}),
                           conv_layer_of_rank(1, {32, 32, 11, 1, 5}),
                           conv_layer_of_rank(3, {32, 40}),
                           integer_conv_layer({64, 48}, DType::kU8),
                           conv_layer({40, 16})};
  const Graph& graph = graphs[GetParam()];
  // The larger feed gives each block several tiles.
  expect_tactics_match_reference(
      graph, GetParam() == 6 ? Precision::kTf32 : Precision::kFp16,
      GetParam() == 0   ? "wgmma_halo*"
      : GetParam() == 3 ? "wgmma_halo_*x32*"
                        : "wgmma_halo_16x*",
      {random_feed(graph),
       random_feed(
           graph, {{"batch", GetParam() == 0 ? 8 : 3}, {"height", 64}, {"width", GetParam() == 0 ? 64 : 9}})},
      kHalfTolerance);
}

TEST(GpuTactics, GemmsOfTwoActivationsOnWgmma) {
  CASTIRON_REQUIRE_WGMMA();
  const Graph graph = batched_gemm(70, 200, 72, false);
  expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_*", {random_feed(graph)}, kHalfTolerance);
  Builder b;
  const Dim size_k = new_symbol(b, "k", 0, 512, 100);
  const Val right = b.input("b", {DType::kF16, {size_k, 24}});
  b.add_output("y", matmul(slice(b.input("a", {DType::kF16, {3, 50, 512}}), 2, 0, size_k), right));
  const Graph dynamic = b.finish();
  expect_tactics_match_reference(
      dynamic, Precision::kFp16, "wgmma_64x64*",
      {random_feed(dynamic), random_feed(dynamic, {{"k", 0}}), random_feed(dynamic, {{"k", 3}})},
      kHalfTolerance);
}

TEST(GpuTactics, PersistentBlocksTakeManyTiles) {
  CASTIRON_REQUIRE_WGMMA();
  const Graph graph = dense_layer(52000, 264, 40);
  expect_tactics_match_reference(graph, Precision::kFp32, "wgmma_*x64*_p*", {random_feed(graph)},
                                 kExactTolerance);
  expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_*_p*", {random_feed(graph)}, kHalfTolerance);
}

TEST(GpuTactics, GemmsOfOddShapesAndOfTwoInputs) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  for (const Graph& graph : {dense_layer(37, 45, 19), batched_gemm(70, 48, 40, false),
                             batched_gemm(33, 21, 17, false), batched_gemm(70, 48, 41, true)}) {
    expect_tactics_match_reference(graph, Precision::kFp16, "mma_*", {random_feed(graph)}, kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kTf32, "*_32x*", {random_feed(graph)}, kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kFp32, "simt_*", {random_feed(graph)}, kExactTolerance);
  }
}

TEST(GpuTactics, ConvolutionsOfVolumes) {
  CASTIRON_REQUIRE_GPU();
  for (const ConvShape& shape : {ConvShape{1, 16}, {16, 16, 3, 1, 1, 16}, {16, 8, 1}}) {
    const Graph graph = conv_layer_of_rank(3, shape);
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kFp16), {random_feed(graph)},
                                  kHalfTolerance));
    EXPECT_TRUE(matches_reference(graph, options_for("cuda"), {random_feed(graph)}, kExactTolerance));
  }
}

TEST(GpuTactics, ConvolutionsOfEveryKind) {
  CASTIRON_REQUIRE_GPU();
  for (const ConvShape& shape : {ConvShape{3, 64, 7, 2},
                                 {3, 24, 3, 1},
                                 {3, 32, 4, 4},
                                 {5, 7, 3, 2, 2},
                                 {64, 64, 1, 1},
                                 {32, 48, 1, 2},
                                 {32, 32, 3, 1, 1, 32},
                                 {48, 48, 5, 2, 1, 48},
                                 {32, 64, 3, 1, 1, 4}}) {
    SCOPED_TRACE(testing::Message() << shape.channels << " to " << shape.filters << ", kernel "
                                    << shape.kernel);
    const Graph graph = conv_layer(shape);
    const std::vector<std::vector<Tensor>> feeds{
        random_feed(graph), random_feed(graph, {{"batch", 1}, {"height", 40}, {"width", 33}})};
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kFp16), feeds, kHalfTolerance));
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kTf32), feeds, kHalfTolerance));
    EXPECT_TRUE(matches_reference(graph, options_for("cuda"), feeds, kExactTolerance));
    EXPECT_TRUE(matches_reference(integer_conv_layer(shape, DType::kU8), options_for("cuda"), feeds));
  }
}

TEST(GpuTactics, IntegerGemmsAreExact) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kI8));
  const auto check = [](const Graph& graph, const std::string& pattern) {
    expect_tactics_match_reference(graph, Precision::kFp32, pattern, {random_feed(graph)}, 0);
  };
  check(integer_dense_layer(300, 2064, 208, DType::kU8), "*mma_*");
  check(integer_dense_layer(37, 45, 19, DType::kI8), "mma_*");
  check(integer_conv_layer({.channels = 64, .filters = 64}, DType::kI8), "*mma_*x64*");
  check(integer_conv_layer({.channels = 144, .filters = 40, .stride = 2, .dilation = 2}, DType::kU8),
        "*mma_128*");
  check(integer_conv_layer({24, 24, 5, 2, 1, 24}, DType::kU8), "depthwise_*");
}

TEST(GpuTactics, DepthwiseAndGroupedConvolutions) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  const auto check = [](const ConvShape& shape, Precision precision, const std::string& pattern) {
    const Graph graph = conv_layer(shape);
    expect_tactics_match_reference(graph, precision, pattern, {random_feed(graph)},
                                   precision == Precision::kFp32 ? kExactTolerance : kHalfTolerance);
  };
  check({24, 24, 5, 2, 1, 24}, Precision::kFp16, "depthwise_*");
  check({7, 7, 3, 1, 2, 7}, Precision::kFp32, "depthwise_*");
  check({128, 128, 3, 1, 1, 32}, Precision::kFp16, "*mma_*");
  check({144, 96, 3, 2, 1, 3}, Precision::kFp16, "*mma_*32*");
  check({12, 18, 3, 1, 1, 3}, Precision::kFp16, "mma_64*");
}

// Enlarged filters and dense blocks of groups multiply by zeros that the model does not have.
TEST(GpuTactics, ANanOrAnInfinityStaysInItsWindowsAndItsGroup) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  for (const ConvShape& shape : {ConvShape{3, 64, 7, 2},
                                 {3, 20, 3, 2},
                                 {128, 128, 3, 1, 1, 32},
                                 {144, 96, 3, 2, 1, 3},
                                 {12, 18, 3, 1, 1, 3}}) {
    SCOPED_TRACE(testing::Message() << shape.channels << " to " << shape.filters);
    const Graph graph = conv_layer(shape);
    std::vector<Tensor> feed = random_feed(graph, {{"height", 40}, {"width", 33}});
    const std::span<float> x = feed[0].values<float>();
    for (size_t i = 0; i < 12; ++i) x[(2 * i + 1) * x.size() / 25 + i] = i % 2 == 0 ? NAN : -HUGE_VALF;
    expect_tactics_match_reference(graph, Precision::kFp16, "*mma_*x32*", {feed}, kHalfTolerance);
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kTf32), {feed}, kHalfTolerance));
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kBf16), {feed}, 8 * kHalfTolerance));
  }
}

class Attentions : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Gpu, Attentions, testing::Range(0, 13));

TEST_P(Attentions, MatchTheReference) {
  CASTIRON_REQUIRE_GPU();
  const std::vector graphs{
      attention_layer(64, Mask::kPadding),
      attention_layer(64, Mask::kNone),
      attention_layer(64, Mask::kCausal, 384),
      attention_layer(24, Mask::kCausal),
      attention_layer(128, Mask::kPadding, 128),
      attention_layer(40, Mask::kWindow, 420),
      attention_layer(32, Mask::kWindow),
      attention_layer(64, Mask::kCausalAndPadding),
      attention_layer(64, Mask::kPositions, 272),
      grouped_attention({}),
      grouped_attention({.key_size = 20, .value_size = 6, .soft_cap = 3}),
      grouped_attention({.heads = 2, .key_size = 160, .value_size = 160}),
      grouped_attention({.heads = 1, .key_heads = 1, .key_size = 512, .value_size = 512})};
  const Graph& graph = graphs[GetParam()];
  const std::vector feeds{random_feed(graph), random_feed(graph, {{"length", 1}, {"batch", 5}}),
                          random_feed(graph, {{"length", 333}, {"batch", 1}, {"queries", 3}})};
  expect_tactics_match_reference(graph, Precision::kFp16, "*attention*", feeds, 2 * kHalfTolerance);
  EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kTf32), feeds, 2 * kHalfTolerance));
  EXPECT_TRUE(matches_reference(graph, options_for("cuda"), feeds, kExactTolerance));
}

TEST(GpuTactics, AttentionInFloat32) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = attention_layer(64, Mask::kCausalAndPadding);
  expect_tactics_match_reference(graph, Precision::kFp32, "*attention*", {random_feed(graph)},
                                 kExactTolerance);
}

TEST(GpuTactics, AttentionBlocksTakeManyTiles) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = grouped_attention({.heads = 96, .key_heads = 48, .key_size = 8, .value_size = 8});
  expect_tactics_match_reference(
      graph, Precision::kFp16, "*attention*",
      {random_feed(graph, {{"queries", 300}}), random_feed(graph, {{"length", 0}})}, 2 * kHalfTolerance);
}

TEST(GpuTactics, GroupNorms) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {group_norm_layer(320, 32), group_norm_layer(6, 6), group_norm_layer(20, 2)}) {
    const std::vector feeds{random_feed(graph),
                            random_feed(graph, {{"batch", 1}, {"height", 64}, {"width", 61}}),
                            random_feed(graph, {{"batch", 0}})};
    expect_tactics_match_reference(graph, Precision::kFp32, "moments_*", feeds, kExactTolerance);
    expect_tactics_match_reference(graph, Precision::kFp16, "moments_*", feeds, 2 * kHalfTolerance);
  }
}

class Recurrences : public testing::TestWithParam<std::pair<Cell, int>> {};

INSTANTIATE_TEST_SUITE_P(Gpu, Recurrences,
                         testing::Values(std::pair{Cell::kLstm, 256}, std::pair{Cell::kLstm, 20},
                                         std::pair{Cell::kLstm, 512}, std::pair{Cell::kGru, 100},
                                         std::pair{Cell::kRnn, 72}));

TEST_P(Recurrences, MatchTheReference) {
  CASTIRON_REQUIRE_WGMMA();
  const Graph graph = recurrent_layer(GetParam().first, GetParam().second);
  const std::vector feeds{random_feed(graph), random_feed(graph, {{"batch", 1}, {"steps", 20}}),
                          random_feed(graph, {{"steps", 0}})};
  expect_tactics_match_reference(graph, Precision::kFp16, "recurrence_*", feeds, kHalfTolerance);
  expect_tactics_match_reference(graph, Precision::kFp32, "recurrence_*", feeds, kExactTolerance);
}

// The batch and the heads of the keys and values turn out to be 1 only when the plan runs.
TEST(GpuTactics, AttentionOnKeysThatAreBroadcast) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  const auto heads = [&](const std::string& name, const Shape& shape) {
    return cast(b.input(name, {DType::kF16, shape}), DType::kF32);
  };
  const Shape shared{new_symbol(b, "key_batch", 1, 8, 4), new_symbol(b, "key_heads", 1, 8, 2), 70, 64};
  const Val scores = matmul(heads("q", {4, 2, 70, 64}), swap_axes(heads("k", shared), 2, 3)) * 0.125;
  b.add_output("y", matmul(softmax(scores, {3}), heads("v", shared)));
  const Graph graph = b.finish();
  expect_tactics_match_reference(
      graph, Precision::kFp16, "*attention*",
      {random_feed(graph), random_feed(graph, {{"key_batch", 1}}), random_feed(graph, {{"key_heads", 1}})},
      2 * kHalfTolerance);
}

// Stable Diffusion's weights times its values: 77 keys, and heads of 160 among packed keys and values.
TEST(GpuTactics, GemmWhoseLastStepIsMostlyPadding) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  Builder b;
  const Val weights = b.input("weights", {DType::kF16, {2, 8, 256, 77}});
  const Val packed = b.input("packed", {DType::kF16, {2, 77, 16, 160}});
  b.add_output("y", matmul(weights, swap_axes(slice(packed, 2, 8, 8), 1, 2)));
  const Graph graph = b.finish();
  expect_tactics_match_reference(graph, Precision::kFp16, "mma_*", {random_feed(graph)}, kHalfTolerance);
}

TEST(GpuTactics, ALoopMayHaveMorePointsThanAnIntCounts) {
  CASTIRON_REQUIRE_GPU();
  constexpr int64_t kCount = 46400;
  Builder b;
  const Val down = b.input("down", {DType::kF32, {kCount, 1}});
  b.add_output("y", reduce(Fn::kMax, down - b.input("across", {DType::kF32, {1, kCount}}), {0, 1}));
  Tensor column(DType::kF32, {kCount, 1});
  Tensor row(DType::kF32, {1, kCount});
  column.values<float>().back() = 5;
  row.values<float>().back() = -2;
  Context context((Engine(compile_graph(b.finish(), options_for("cuda")))));
  EXPECT_EQ(context.run({{"down", column}, {"across", row}}).at("y").values<float>()[0], 7);
}

// They use the GPU's approximate tanh. Every finite float16 goes through each.
TEST(GpuTactics, FastActivationsAreWithinTheirRounding) {
  CASTIRON_REQUIRE_GPU();
  constexpr int64_t kFinite = 0x7c00;
  Tensor all(DType::kF16, {2 * kFinite});
  for (int64_t i = 0; i < all.size(); ++i)
    all.values<uint16_t>()[i] = static_cast<uint16_t>(i % kFinite | (i < kFinite ? 0 : 0x8000));
  const std::vector<double> x = to_doubles(all);
  const std::vector<std::pair<Fn, double (*)(double)>> activations{
      {Fn::kSigmoid, [](double v) { return v / (1 + std::exp(-v)); }},
      {Fn::kGelu, [](double v) { return v / 2 * std::erfc(-v / std::numbers::sqrt2); }},
      {Fn::kGeluTanh,
       [](double v) { return v / 2 * (1 + std::tanh(0.7978845608 * (v + 0.044715 * v * v * v))); }}};
  for (const auto& [fn, exact] : activations) {
    Builder b;
    const Val wide = cast(b.input("x", {DType::kF16, {2 * kFinite}}), DType::kF32);
    b.add_output("y", cast(fn == Fn::kSigmoid ? wide * map(fn, wide) : map(fn, wide), DType::kF16));
    Context context((Engine(compile_graph(b.finish(), options_for("cuda", Precision::kFp16)))));
    const std::vector<double> y = to_doubles(context.run({{"x", all}}).at("y"));
    double worst = 0;
    for (size_t i = 0; i < x.size(); ++i)
      worst = std::max(worst, std::abs(y[i] - exact(x[i])) - std::abs(exact(x[i])) / 2048);
    EXPECT_LT(worst, 3e-5) << name_of(fn);
  }
}

TEST(GpuTactics, Loops) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {reductions(768), reductions(0)}) {
    expect_tactics_match_reference(graph, Precision::kFp32, "*",
                                   {random_feed(graph), random_feed(graph, {{"rows", 5}, {"width", 3001}})},
                                   kExactTolerance);
  }
}

TEST(GpuTactics, ReductionsThatSpanBlocks) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  const Val x = b.input("x", {DType::kF32, {3, new_symbol(b, "width", 0, 1 << 20, 40001)}});
  b.add_output("softmax", softmax(x, {1}));
  b.add_output("largest", reduce(Fn::kMax, x, {0, 1}));
  b.add_output("means", mean(b.input("tall", {DType::kF32, {9000, 24}}) + 1, {0}));
  const Graph graph = b.finish();
  expect_tactics_match_reference(graph, Precision::kFp32, "*_split*",
                                 {random_feed(graph), random_feed(graph, {{"width", 7}})}, kExactTolerance);
}

TEST(GpuTactics, LoopsThatRepeatRows) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  b.add_output("y", b.input("x", {DType::kF32, {3, 1000, 40}}) * b.input("scale", {DType::kF32, {3, 1, 40}}));
  const Graph graph = b.finish();
  expect_tactics_match_reference(graph, Precision::kFp32, "*_r?", {random_feed(graph)}, 0);
}

TEST(GpuTactics, TopK) {
  CASTIRON_REQUIRE_GPU();
  for (const bool largest : {true, false}) {
    Builder b;
    const Dim width = new_symbol(b, "width", 1, 1 << 20, 9000);
    const Val x = map(Fn::kRound, b.input("x", {DType::kF32, {2, width}}) * 500);
    const auto [values, indices] = top_k(x, 1, largest ? min(width, 300) : width, largest);
    b.add_output("values", values);
    b.add_output("indices", indices);
    const Graph graph = b.finish();
    std::vector<Tensor> feed = random_feed(graph);
    for (const size_t i : {3, 700, 8999}) feed[0].values<float>()[i] = NAN;
    expect_tactics_match_reference(graph, Precision::kFp32, "top_k*",
                                   {feed, random_feed(graph, {{"width", 5}})}, 0);
  }
}

TEST(GpuTactics, NmsOfFewAndOfManyBoxes) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  const Dim count = new_symbol(b, "count", 0, 1 << 20, 700);
  const Val boxes = b.input("boxes", {DType::kF32, {2, count, 4}});
  const auto [scores, order] = top_k(b.input("scores", {DType::kF32, {2, 3, count}}), 2, count, true);
  b.add_output("kept", b.add(op::Nms{}, {boxes, order, less(iota(b, count, 2, 3), 600) & less(-0.5, scores),
                                         b.scalar(0.3, DType::kF32)}));
  const Graph graph = b.finish();
  EXPECT_TRUE(matches_reference(
      graph, options_for("cuda"),
      {random_feed(graph), random_feed(graph, {{"count", 31}}), random_feed(graph, {{"count", 8000}})}, 0));
}

TEST(GpuTactics, ScansSortsAndScatters) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  const Val x = b.input("x", {DType::kF32, {3, 2500}});
  const Val index = b.input("index", {DType::kI64, {2500}});
  b.add_output("scan", scan(Fn::kAdd, x, 1));
  const auto [values, indices] = top_k(map(Fn::kRound, x * 50), 1, 300, true);
  b.add_output("values", values);
  b.add_output("indices", indices);
  b.add_output("sums", scatter(slice(x, 1, 0, 4), x, {index}, 1, Fn::kAdd));
  const Graph graph = b.finish();
  expect_tactics_match_reference(graph, Precision::kFp32, "s*", {random_feed(graph)}, 1e-4);
}

TEST(GpuTactics, Libraries) {
  CASTIRON_REQUIRE_GPU();
  for (const char* library : {"cublaslt", "cudnn"}) {
    if (std::string why_not; cuda::find_library(library, why_not) == nullptr) GTEST_SKIP() << why_not;
  }
  const Graph graph = residual_block();
  for (const char* pattern : {"cublaslt_*", "cudnn_*"}) {
    expect_tactics_match_reference(graph, Precision::kFp16, pattern,
                                   {random_feed(graph), random_feed(graph, {{"batch", 3}})}, kHalfTolerance);
  }
}

TEST(GpuTactics, KernelsDivideAWideRangeOfShapes) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = residual_block(600);
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.effort = 2;
  const Plan plan = compile_graph(graph, options);
  EXPECT_GT(step_kinds(plan).size(),
            step_kinds(compile_graph(graph, options_for("cuda", Precision::kFp16))).size());
  std::vector<std::vector<Tensor>> feeds;
  for (const int64_t batch : {1, 2, 3, 4, 9, 20, 55, 170, 400})
    feeds.push_back(random_feed(graph, {{"batch", batch}}));
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds, kHalfTolerance));
}

TEST(GpuTactics, AThousandRunsGiveTheSameBits) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph :
       {residual_block(), dense_layer(64, 4096, 256), attention_layer(64, Mask::kPadding), reductions(768),
        group_norm_layer(64, 8), recurrent_layer(Cell::kLstm, 128)}) {
    CompileOptions options = options_for("cuda", Precision::kFp16);
    Context context((Engine(compile_graph(graph, options))));
    const std::map<std::string, Tensor> feed = by_name(graph, random_feed(graph));
    const std::map<std::string, Tensor> first = context.run(feed);
    for (int run = 1; run < 1000; ++run) {
      for (const auto& [name, output] : context.run(feed))
        ASSERT_TRUE(identical(output, first.at(name))) << name;
    }
  }
}

TEST(GpuTactics, DependentLaunchCanBeSwitchedOff) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = conv_layer({.channels = 64, .filters = 64});
  CompileOptions options = options_for("cuda", Precision::kFp16);
  const Tensor overlapped =
      Context(Engine(compile_graph(graph, options))).run(by_name(graph, random_feed(graph))).at("y");
  options.dependent_launch = false;
  EXPECT_TRUE(identical(
      Context(Engine(compile_graph(graph, options))).run(by_name(graph, random_feed(graph))).at("y"),
      overlapped));
}

}  // namespace
}  // namespace castiron::test
