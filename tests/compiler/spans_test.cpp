// Kernels that span regions: which are offered, and that each gives the reference's results.
#include <algorithm>

#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/span_networks.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

// The kinds of the regions, each with what it has taken over.
std::string kernels_of(const Graph& graph, const std::string& forced = "",
                       Precision precision = Precision::kFp16) {
  std::vector<std::string> kinds;
  for_each_step(GpuTactics(graph, cuda::Architecture{90}.typical_device(), precision, forced).schedule.main,
                [&](const Step& step) {
                  const auto* region = std::get_if<Region>(&step.work);
                  if (region == nullptr) return;
                  std::string& kind = kinds.emplace_back(kind_of(*region));
                  const auto* work = std::get_if<MatMulRegion>(&region->work);
                  if (work != nullptr && work->norm) kind += "+norm";
                  if (work != nullptr && work->pair_distance != 0) kind += "+pairs";
                  if (work != nullptr && work->result_sums) kind += "+sums";
                  const auto* conv = std::get_if<ConvRegion>(&region->work);
                  if (conv != nullptr && conv->result_moments) kind += "+moments";
                  if (region->summed) kind += "+sum";
                  if (region->chained) kind += "+chain";
                });
  return join(kinds, " ");
}

TEST(Offers, NormsDissolveIntoTheGemmsAroundThem) {
  EXPECT_EQ(kernels_of(normalized_layers(Norm::kAfter)),
            "matmul+sums matmul+norm matmul+norm+sums matmul+norm matmul+norm");
  EXPECT_EQ(kernels_of(normalized_layers(Norm::kBefore)),
            "matmul+sums matmul+norm+pairs matmul+sums matmul+norm+pairs matmul");
}

TEST(Offers, NoLayerLeavesTheTacticsThatAreForced) {
  const Graph graph = wide_normalized_layers();
  EXPECT_EQ(kernels_of(graph, "mma_*"), "matmul+sums matmul+norm");
  EXPECT_EQ(kernels_of(graph, "mma_64x64*"), "matmul loop matmul");
}

TEST(GpuSpans, NormsOfWideRows) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  const Graph graph = wide_normalized_layers();
  expect_tactics_match_reference(graph, Precision::kFp16, "mma_*x128x*", {random_feed(graph)},
                                 kHalfTolerance);
}

TEST(Offers, NormsOfFloat32StayKernelsOfTheirOwn) {
  EXPECT_EQ(kernels_of(normalized_layers(Norm::kAfter), "", Precision::kFp32).find('+'), std::string::npos);
}

TEST(Offers, GatesAndRotationsJoinTheEpilogue) {
  EXPECT_EQ(kernels_of(gated_layer(96)), "matmul+pairs");
  EXPECT_EQ(kernels_of(rotary_attention()), "matmul+pairs attention loop");
}

TEST(Offers, SqueezeAndExciteIsOneKernel) {
  EXPECT_EQ(kernels_of(squeeze_excite(144, 6)), "loop conv squeeze_excite conv");
  EXPECT_EQ(kernels_of(squeeze_excite(64, 16)), "loop conv squeeze_excite conv");
}

TEST(Offers, ConvolutionsAreChainedOnlyIfTimedOrForced) {
  const Graph graph = convolutions_in_a_row({64, 64}, 256, 8);
  EXPECT_EQ(kernels_of(graph), "loop conv conv");
  EXPECT_EQ(kernels_of(graph, "wgmma_chain*"), "loop conv+chain");
  EXPECT_EQ(kernels_of(convolutions_in_a_row({64, 64}, 128, 8), "mma_chain*"), "loop conv+chain");
}

TEST(Offers, AProjectionJoinsTheLastConvolutionOfItsBlock) {
  const Graph graph = projected_block({24, 96, 1, 2});
  EXPECT_EQ(kernels_of(graph), "loop conv conv conv conv");
  EXPECT_EQ(kernels_of(graph, "wgmma_sum*"), "loop conv conv+sum conv");
}

TEST(Offers, AConvolutionTakesTheMomentsOfAResultOf16Bits) {
  const Graph graph = normalized_convolution(80, 8);
  EXPECT_EQ(kernels_of(graph), "loop conv moments loop conv");
  EXPECT_EQ(kernels_of(graph, "wgmma_halo_moments*"), "loop conv+moments loop conv");
  EXPECT_EQ(kernels_of(graph, "wgmma_halo_moments*", Precision::kTf32), "loop conv moments loop conv");
}

TEST(GpuSpans, MomentsInTheEpilogue) {
  CASTIRON_REQUIRE_WGMMA();
  for (const auto& [filters, groups] : {std::pair{80, 8}, {24, 24}, {128, 32}, {64, 2}, {18, 6}}) {
    const Graph graph = normalized_convolution(filters, groups);
    const std::vector feeds{random_feed(graph),
                            random_feed(graph, {{"batch", 1}, {"height", 3}, {"width", 41}}),
                            random_feed(graph, {{"batch", 0}})};
    expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_halo_moments_16x*", feeds,
                                   2 * kHalfTolerance);
  }
}

// FP16 resolves such a result to 1/64, whoever takes its moments.
TEST(GpuSpans, MomentsInTheEpilogueSurviveALargeMean) {
  CASTIRON_REQUIRE_WGMMA();
  const Graph graph = normalized_convolution(32, 8, 30);
  expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_halo_moments_16x16x32*",
                                 {random_feed(graph)}, 1.0 / 64);
}

TEST(GpuSpans, SummedConvolutions) {
  CASTIRON_REQUIRE_WGMMA();
  for (const Graph& graph : {projected_block({24, 96, 1, 2}), projected_block({64, 40, 3})}) {
    expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_sum_*x64*", {random_feed(graph)},
                                   kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kFp32, "wgmma_sum_128x32*", {random_feed(graph)},
                                   kExactTolerance);
  }
}

TEST(GpuSpans, FoldedNorms) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {normalized_layers(Norm::kAfter, 2), normalized_layers(Norm::kBefore)}) {
    const std::vector feeds{random_feed(graph), random_feed(graph, {{"batch", 1}, {"length", 1}}),
                            random_feed(graph, {{"batch", 0}})};
    for (const char* pattern : {"*_64x64*k2", "*_128x192*pingpong", "*_256x64*pong", "*_64x96_g1_s3",
                                "mma_128x128x*_w4_s?", "mma_*slicedk*", "mma_*_persistent"}) {
      CompileOptions options = options_for("cuda", Precision::kFp16);
      options.force_tactic = pattern;
      EXPECT_TRUE(matches_reference(graph, options, feeds, kHalfTolerance)) << pattern;
    }
  }
}

// Its variance is 0, which the sums give only to within their rounding.
TEST(GpuSpans, AConstantRowNormalizesToItsBias) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = normalized_layers(Norm::kAfter, 3.25, 0);
  const std::vector feed{Tensor(DType::kF16, {2, 5, 40})};
  EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kFp16), {feed}, kHalfTolerance));
}

TEST(GpuSpans, Gates) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  const Graph graph = gated_layer(104);
  const std::vector feeds{random_feed(graph), random_feed(graph, {{"rows", 1}})};
  expect_tactics_match_reference(graph, Precision::kFp16, "*mma_128x*", feeds, kHalfTolerance);
  expect_tactics_match_reference(graph, Precision::kFp16, "*mma_*x?6*", feeds, kHalfTolerance);
}

TEST(GpuSpans, GatesInFloat32) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = gated_layer(24);
  expect_tactics_match_reference(graph, Precision::kFp32, "*_64x*", {random_feed(graph)}, kExactTolerance);
}

TEST(GpuSpans, Rotations) {
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  const Graph graph = rotary_attention();
  const std::vector feeds{random_feed(graph), random_feed(graph, {{"batch", 1}, {"length", 3}})};
  expect_tactics_match_reference(graph, Precision::kFp16, "*mma_128x*", feeds, 2 * kHalfTolerance);
  EXPECT_TRUE(matches_reference(graph, options_for("cuda"), feeds, kExactTolerance));
}

TEST(GpuSpans, SqueezeAndExcite) {
  CASTIRON_REQUIRE_GPU();
  for (const Graph& graph : {squeeze_excite(144, 6), squeeze_excite(32, 8), squeeze_excite(488, 120)}) {
    const std::vector feeds{random_feed(graph), random_feed(graph, {{"height", 1}, {"width", 3}}),
                            random_feed(graph, {{"batch", 1}, {"height", 70}, {"width", 70}}),
                            random_feed(graph, {{"batch", 0}})};
    expect_tactics_match_reference(graph, Precision::kFp16, "squeeze_excite*", feeds, kHalfTolerance);
    expect_tactics_match_reference(graph, Precision::kFp32, "squeeze_excite_*_t512", feeds, kExactTolerance);
  }
}

TEST(GpuSpans, ChainedConvolutions) {
  CASTIRON_REQUIRE_WGMMA();
  for (const Graph& graph :
       {convolutions_in_a_row({32, 256, 1}, 40, 60), convolutions_in_a_row({72, 136, 1}, 64, 3),
        convolutions_in_a_row({16, 40, 3, 2}, 256, 2)}) {
    expect_tactics_match_reference(graph, Precision::kFp16, "wgmma_chain*",
                                   {random_feed(graph), random_feed(graph, {{"batch", 0}})}, kHalfTolerance);
  }
}

TEST(GpuSpans, ATunedPlanIsRightAndItsCacheGivesItAgain) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = squeeze_excite(64, 16);
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.effort = 2;
  bool tunes_whole_plan = false;
  options.on_progress = [&](const Progress& progress) {
    tunes_whole_plan |= progress.phase == "tuning the whole plan";
  };
  const auto tactics_of = [](const Plan& plan) {
    return join(summarize(plan).variants.at(0).steps, " ",
                [](const StepSummary& step) { return step.tactic; });
  };
  const Plan plan = compile_graph(graph, options);
  EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph), random_feed(graph, {{"batch", 9}})},
                                     kHalfTolerance));
  tunes_whole_plan = false;
  EXPECT_EQ(tactics_of(compile_graph(graph, options)), tactics_of(plan));
  EXPECT_FALSE(tunes_whole_plan);
}

}  // namespace
}  // namespace castiron::test
