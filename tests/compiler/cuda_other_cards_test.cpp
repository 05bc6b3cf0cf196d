// The kernels of cards without wgmma, forced, against the reference evaluator. They run as PTX, which the
// driver compiles for the card at hand.
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "compiler/span_networks.h"

namespace castiron::test {
namespace {

class OtherCards : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    CASTIRON_REQUIRE_GPU();
    CASTIRON_REQUIRE_NVRTC(GetParam());
    if (!cuda::Architecture::of_target(GetParam()).runs_on(own_device()))
      GTEST_SKIP() << "this card is older";
  }

  static std::string family_of(DType dtype) {
    return cuda::Architecture::of_target(GetParam()).features().multiplies(dtype) ? "mma_" : "simt_";
  }

  // Turing has less shared memory, and holds a stage in registers.
  static bool has_room() { return cuda::Architecture::of_target(GetParam()).features().has_cp_async; }

  static void check(const Graph& graph, Precision precision, const std::string& pattern, double tolerance,
                    const std::vector<std::map<std::string, int64_t>>& sizes = {{}}) {
    std::vector<std::vector<Tensor>> feeds;
    for (const auto& each : sizes) feeds.push_back(random_feed(graph, each));
    expect_tactics_match_reference(graph, precision, pattern, feeds, tolerance, GetParam());
  }
};

const auto kNameOf = [](const auto& each) { return each.param; };

using BeforeAmpere = OtherCards;
INSTANTIATE_TEST_SUITE_P(Gpu, BeforeAmpere, testing::Values("compute_70", "compute_75"), kNameOf);

TEST_P(BeforeAmpere, DenseLayers) {
  check(dense_layer(300, 1096, 200), Precision::kFp16, family_of(DType::kF16) + "*", kHalfTolerance,
        {{}, {{"rows", 1}}, {{"rows", 0}}});
  check(dense_layer(300, 1096, 200), Precision::kBf16, "simt_*", 8 * kHalfTolerance);
}

TEST_P(BeforeAmpere, Convolutions) {
  const std::string pattern = family_of(DType::kF16) + "*x64*";
  check(conv_layer({72, 40, 3, 2, 2}), Precision::kFp16, pattern, kHalfTolerance);
  check(conv_layer({3, 64, 7, 2}), Precision::kFp16, family_of(DType::kF16) + "64x64*", kHalfTolerance);
}

TEST_P(BeforeAmpere, TwoActivations) {
  for (const Graph& graph : {batched_gemm(70, 48, 40, false), batched_gemm(33, 21, 17, true)})
    check(graph, Precision::kFp16, family_of(DType::kF16) + "64x*", kHalfTolerance);
}

TEST_P(BeforeAmpere, IntegersAreExact) {
  check(integer_dense_layer(300, 2064, 208, DType::kU8), Precision::kFp32, family_of(DType::kU8) + "128x*",
        0);
  check(integer_conv_layer({64, 64}, DType::kI8), Precision::kFp32, family_of(DType::kI8) + "64x*", 0);
}

TEST_P(BeforeAmpere, Attention) {
  const Graph graph = attention_layer(64, Mask::kCausalAndPadding);
  check(graph, Precision::kFp16, "*attention*", 2 * kHalfTolerance, {{}, {{"length", 333}, {"batch", 1}}});
  check(grouped_attention({.key_size = 20, .value_size = 6}), Precision::kFp32, "simt_attention_64*",
        kExactTolerance);
  check(graph, Precision::kBf16, "simt_attention_64x64*", 16 * kHalfTolerance);
}

TEST_P(BeforeAmpere, KernelsThatSpanRegions) {
  check(squeeze_excite(144, 6), Precision::kFp16, "squeeze_excite*", kHalfTolerance);
  check(gated_layer(104), Precision::kFp16, family_of(DType::kF16) + "128x64*", kHalfTolerance);
  check(normalized_layers(Norm::kAfter), Precision::kFp16, family_of(DType::kF16) + "64x64*", kHalfTolerance);
}

TEST_P(BeforeAmpere, Recurrences) {
  const Graph graph = recurrent_layer(Cell::kLstm, 72);
  for (const auto& [precision, tolerance] :
       {std::pair{Precision::kFp16, kHalfTolerance}, {Precision::kFp32, kExactTolerance}}) {
    CompileOptions options = options_for("cuda", precision);
    options.targets = {GetParam()};
    EXPECT_TRUE(matches_reference(graph, options, {random_feed(graph)}, tolerance));
  }
}

using OnTensorCores = OtherCards;
INSTANTIATE_TEST_SUITE_P(Gpu, OnTensorCores, testing::Values("compute_75", "compute_86"), kNameOf);

TEST_P(OnTensorCores, PersistentBlocksTakeManyTiles) {
  check(dense_layer(52000, 72, 136), Precision::kFp16, "mma_*_persistent", kHalfTolerance);
}

TEST_P(OnTensorCores, Halos) {
  check(conv_layer({96, 136}), Precision::kFp16, "mma_halo*", kHalfTolerance,
        {{}, {{"batch", 3}, {"height", 33}, {"width", 9}}});
}

TEST_P(OnTensorCores, HalosOfEveryKind) {
  for (const Graph& graph : {conv_layer({64, 24, 3, 1, 2}), conv_layer({24, 5, has_room() ? 5 : 3}),
                             conv_layer_of_rank(1, {32, 32, 11, 1, 5}), conv_layer_of_rank(3, {32, 40})})
    check(graph, Precision::kFp16, "mma_halo_*_s?", kHalfTolerance);
  check(conv_layer({8, 24}), Precision::kFp16, "mma_halo_8x*", kHalfTolerance,
        {{{"batch", 8}, {"height", 64}, {"width", 64}}});
  if (family_of(DType::kF32) == "mma_")
    check(conv_layer({40, 24}), Precision::kTf32, "mma_halo_16x*", kHalfTolerance);
  check(integer_conv_layer({64, 48}, DType::kU8), Precision::kFp32, "mma_halo_16x*", 0);
}

TEST_P(OnTensorCores, MomentsInTheEpilogue) {
  for (const auto& [filters, groups] : {std::pair{80, 8}, {18, 6}}) {
    check(normalized_convolution(filters, groups), Precision::kFp16, "mma_halo_moments*", 2 * kHalfTolerance,
          {{}, {{"batch", 1}, {"height", 3}, {"width", 41}}, {{"batch", 0}}});
  }
}

TEST_P(OnTensorCores, SummedConvolutions) {
  for (const Graph& graph : {projected_block({24, 96, 1, 2}), projected_block({64, 40, 3})})
    check(graph, Precision::kFp16, "mma_sum_*x64x*", kHalfTolerance);
}

TEST_P(OnTensorCores, ChainedConvolutions) {
  for (const Graph& graph :
       {convolutions_in_a_row({32, 256, 1}, 40, 60), convolutions_in_a_row({72, 136, 1}, 64, 3),
        convolutions_in_a_row({16, 40, 3, 2}, has_room() ? 128 : 32, 2)})
    check(graph, Precision::kFp16, "mma_chain*", kHalfTolerance, {{}, {{"batch", 0}}});
}

TEST_P(OnTensorCores, AFilterWithMoreTapsThanAWordHasBits) {
  check(conv_layer_of_rank(1, {16, 24, 41, 2}), Precision::kFp16, "mma_64x*", kHalfTolerance);
}

using WithTma = OtherCards;
INSTANTIATE_TEST_SUITE_P(Gpu, WithTma, testing::Values("compute_90"), kNameOf);

TEST_P(WithTma, PersistentBlocksTakeManyTiles) {
  check(dense_layer(52000, 72, 136), Precision::kFp16, "tma_mma_*_persistent", kHalfTolerance);
}

TEST_P(WithTma, SummedConvolutions) {
  check(projected_block({24, 96, 1, 2}), Precision::kFp16, "tma_mma_sum_*x64x*", kHalfTolerance);
}

}  // namespace
}  // namespace castiron::test
