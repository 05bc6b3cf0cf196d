// The tactics for FP8, for sparse weights and for staged epilogues, each forced, against the reference
// evaluator.
#include <algorithm>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/narrow_networks.h"
#include "compiler/span_networks.h"

namespace castiron::test {
namespace {

using Sizes = std::vector<std::map<std::string, int64_t>>;

void check(const Graph& graph, Precision precision, const std::string& pattern, double tolerance,
           const Sizes& sizes = {{}}) {
  std::vector<std::vector<Tensor>> feeds;
  for (const auto& each : sizes) feeds.push_back(random_feed(graph, each));
  expect_tactics_match_reference(graph, precision, pattern, feeds, tolerance);
}

// The last gives each block several tiles.
Sizes row_counts() { return {{}, {{"rows", 1}}, {{"rows", 0}}, {{"rows", 40000}}}; }

TEST(GpuFp8, Gemms) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF8));
  check(byte_layers(DType::kF8, 272, 208, 48), Precision::kFp16, "*mma_128x*", 0, {{}, {{"rows", 1}}});
  check(byte_layers(DType::kF8, 45, 19, 5), Precision::kFp16, "mma_64x*", 0);
}

TEST(GpuFp8, GemmsWithExactSums) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF8));
  check(byte_layers(DType::kF8, 272, 208, 48), Precision::kFp32, "*mma_*x64*", 0);
}

TEST(GpuFp8, Convolutions) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF8));
  check(float8_conv_layer({64, 48}), Precision::kFp16, "*mma_*x64*", 0);
  check(float8_conv_layer({144, 40, 3, 2, 2}), Precision::kFp16, "*mma_128*", 0);
  check(float8_conv_layer({24, 24, 5, 2, 1, 24}), Precision::kFp16, "depthwise_*", 0);
}

TEST(GpuFp8, Attention) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF8));
  // Each probability is off by at most this share, and so is a sum of terms that are not negative.
  constexpr double kTolerance = 1.0 / 16;
  for (const auto& [size, is_causal] : {std::pair{64, false}, {64, true}, {128, true}, {80, false}}) {
    const Graph graph = float8_attention(size, is_causal);
    const std::vector<StepSummary> steps =
        summarize(compile_graph(graph, options_for("cuda", Precision::kFp8))).variants[0].steps;
    EXPECT_EQ(std::ranges::count(steps, "fp8", &StepSummary::precision), 1);
    check(graph, Precision::kFp8, "*mma_attention*", kTolerance, {{}, {{"length", 1}}, {{"length", 400}}});
  }
}

TEST(GpuInt8, DepthwiseWindowsStartAtAnyByte) {
  CASTIRON_REQUIRE_GPU();
  for (const auto& [shape, dtype] : {std::pair{ConvShape{16, 16, 3, 1, 1, 16}, DType::kI8},
                                     {{8, 8, 7, 1, 1, 8}, DType::kU8},
                                     {{12, 12, 3, 3, 2, 12}, DType::kI8},
                                     {{6, 6, 3, 1, 1, 6}, DType::kU8}})
    check(integer_conv_layer(shape, dtype), Precision::kFp16, "depthwise_*", 0);
}

class GpuChains : public testing::TestWithParam<DType> {};

INSTANTIATE_TEST_SUITE_P(, GpuChains, testing::Values(DType::kU8, DType::kI8, DType::kF8));

TEST_P(GpuChains, OfBytesAreExact) {
  CASTIRON_REQUIRE_WGMMA();
  check(byte_layers(GetParam(), 64, 256, 48, 30000), Precision::kFp16, "wgmma_chain*", 0, row_counts());
  check(byte_layers(GetParam(), 144, 80, 256, 3000), Precision::kFp16, "wgmma_chain*", 0);
}

TEST(GpuStaging, OfHalves) {
  CASTIRON_REQUIRE_WGMMA();
  check(half_residual_layer(300, 72, 200), Precision::kFp16, "*_staged", kHalfTolerance, row_counts());
}

TEST(GpuStaging, OfBytes) {
  CASTIRON_REQUIRE_WGMMA();
  check(byte_layers(DType::kU8, 64, 272, 16), Precision::kFp16, "wgmma_*_g2_*_staged", 0, row_counts());
}

class GpuSparse : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    CASTIRON_REQUIRE_FEATURE(has_sparse_mma());
    if (GetParam() == "wgmma") {
      CASTIRON_REQUIRE_WGMMA();
    }
  }
  static std::string pattern() { return GetParam() + "_sparse*"; }
};

INSTANTIATE_TEST_SUITE_P(, GpuSparse, testing::Values("wgmma", "mma"));

TEST_P(GpuSparse, GemmsIn16Bits) {
  check(sparse(half_residual_layer(300, 136, 328)), Precision::kFp16, pattern(), kHalfTolerance,
        row_counts());
  check(sparse(dense_layer(70, 256, 19)), Precision::kBf16, pattern(), 8 * kHalfTolerance);
  check(sparse(gated_layer(96)), Precision::kFp16, pattern(), kHalfTolerance);
}

TEST_P(GpuSparse, GemmsInInt8AreExact) {
  check(sparse(integer_dense_layer(300, 2064, 208, DType::kU8)), Precision::kFp16, pattern(), 0);
  check(sparse(integer_dense_layer(37, 256, 130, DType::kI8)), Precision::kFp16, pattern(), 0);
}

TEST_P(GpuSparse, Convolutions) {
  check(sparse(conv_layer({128, 40, 3, 2, 2})), Precision::kFp16, pattern(), kHalfTolerance);
  check(sparse(integer_conv_layer({128, 144}, DType::kU8)), Precision::kFp16, pattern(), 0);
}

}  // namespace
}  // namespace castiron::test
