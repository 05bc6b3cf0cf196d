// Every GPU tactic, forced, against the reference evaluator.
#include <cmath>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/libraries.h"

namespace castiron::test {
namespace {

constexpr double kHalfTolerance = 4e-3;
constexpr double kExactTolerance = 2e-5;

struct Family {
  std::string name, pattern;
  Precision precision;
  double tolerance;
};

class Gemms : public testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    CASTIRON_REQUIRE_GPU();
    std::string why_not;
    if (GetParam().pattern.starts_with("wgmma") &&
        !cuda::generation_of(cuda::find_device(0, why_not)->capability).has_wgmma)
      GTEST_SKIP() << "wgmma needs sm_90";
  }

  static void check(const Graph& graph, const std::vector<std::map<std::string, int64_t>>& sizes) {
    std::vector<std::vector<Tensor>> feeds;
    for (const auto& each : sizes) feeds.push_back(random_feed(graph, each));
    expect_tactics_match_reference(graph, GetParam().precision, GetParam().pattern, feeds,
                                   GetParam().tolerance);
  }
};

INSTANTIATE_TEST_SUITE_P(Gpu, Gemms,
                         testing::Values(Family{"wgmma", "wgmma_*", Precision::kFp16, kHalfTolerance},
                                         Family{"wgmma_bf16", "wgmma_*", Precision::kBf16,
                                                8 * kHalfTolerance},
                                         Family{"mma", "mma_*", Precision::kFp16, kHalfTolerance},
                                         Family{"mma_bf16", "mma_*", Precision::kBf16, 8 * kHalfTolerance},
                                         Family{"wgmma_tf32", "wgmma_*", Precision::kTf32, kHalfTolerance},
                                         Family{"mma_tf32", "mma_*", Precision::kTf32, kHalfTolerance},
                                         Family{"simt", "simt_*", Precision::kFp32, kExactTolerance}),
                         [](const auto& each) { return each.param.name; });

TEST_P(Gemms, DenseLayer) { check(dense_layer(300, 1096, 200), {{}, {{"rows", 1}}, {{"rows", 0}}}); }

TEST_P(Gemms, StridedDilatedConvolution) {
  check(conv_layer({.channels = 72, .filters = 40, .stride = 2, .dilation = 2}),
        {{}, {{"batch", 3}, {"height", 32}, {"width", 9}}});
}

TEST(GpuTactics, PersistentBlocksTakeManyTiles) {
  CASTIRON_REQUIRE_GPU();
  std::string why_not;
  if (!cuda::generation_of(cuda::find_device(0, why_not)->capability).has_wgmma)
    GTEST_SKIP() << "wgmma needs sm_90";
  const Graph graph = dense_layer(52000, 264, 40);
  expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_*_p*", {random_feed(graph)}, kHalfTolerance);
}

TEST(GpuTactics, GemmsOfOddShapesAndOfTwoInputs) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {dense_layer(37, 45, 19), batched_gemm(70, 48, 40, false),
                             batched_gemm(33, 21, 17, false), batched_gemm(70, 48, 41, true)}) {
    expect_tactics_match_reference(graph, Precision::kFp16, "mma_*", {random_feed(graph)}, kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kTf32, "mma_*", {random_feed(graph)}, kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kFp32, "simt_*", {random_feed(graph)}, kExactTolerance);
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
  CASTIRON_REQUIRE_GPU();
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
  CASTIRON_REQUIRE_GPU();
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
  CASTIRON_REQUIRE_GPU();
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
    expect_tactics_match_reference(graph, Precision::kFp16, "*mma_*", {feed}, kHalfTolerance);
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kTf32), {feed}, kHalfTolerance));
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kBf16), {feed}, 8 * kHalfTolerance));
  }
}

TEST(GpuTactics, Attention) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {attention_layer(64, Mask::kPadding), attention_layer(64, Mask::kNone),
                             attention_layer(64, Mask::kCausal, 384), attention_layer(24, Mask::kCausal),
                             attention_layer(128, Mask::kPadding, 128)}) {
    expect_tactics_match_reference(graph, Precision::kFp16, "*attention*",
                                   {random_feed(graph), random_feed(graph, {{"length", 1}, {"batch", 5}})},
                                   2 * kHalfTolerance);
  }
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
  CASTIRON_REQUIRE_GPU();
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

TEST(GpuTactics, Loops) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {reductions(768), reductions(0)}) {
    expect_tactics_match_reference(graph, Precision::kFp32, "*",
                                   {random_feed(graph), random_feed(graph, {{"rows", 5}, {"width", 3001}})},
                                   kExactTolerance);
  }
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
       {residual_block(), dense_layer(64, 4096, 256), attention_layer(64, Mask::kPadding), reductions(768)}) {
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
