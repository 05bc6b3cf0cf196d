// Needs no GPU: every family compiles for each architecture, and within its registers and shared memory.
#include <gmock/gmock.h>

#include "base/parallel.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "compiler/span_networks.h"
#include "plan/plan_data.h"
#include "targets/cuda/codegen/nvrtc.h"
#include "targets/cuda/codegen/nvrtc_library.h"
#include "targets/cuda/codegen/stall_counts.h"
#include "targets/cuda/launch.h"

namespace castiron::test {
namespace {

using testing::HasSubstr;
using testing::Not;

void expect_clean_compiles(const Graph& graph, const std::string& architecture, Precision precision,
                           const std::string& pattern) {
  const cuda::Architecture target = cuda::Architecture::of_target(architecture);
  const cuda::DeviceInfo device = target.typical_device();
  const cuda::Nvrtc& nvrtc = *cuda::Nvrtc::find(13);
  GpuTactics all(graph, device, precision, pattern);
  std::erase_if(all.tactics, [&](const Tactic& tactic) { return !matches_wildcard(pattern, tactic.name); });
  ASSERT_FALSE(all.tactics.empty());
  run_in_parallel(all.tactics.size(), [&](size_t i) {
    SCOPED_TRACE(all.tactics[i].name);
    const Kernel kernel = all.tactics[i].build();
    for (const cuda::Launch& launch : cuda::launches_of(kernel)) {
      const std::string report = cuda::resource_report(nvrtc, launch.source, target);
      EXPECT_THAT(report, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"));
      EXPECT_THAT(report, Not(HasSubstr("Potential Performance Loss")));
      EXPECT_LE(launch.shared_bytes, device.shared_bytes);
    }
  });
}

TEST(CompilesForHopper, Wgmma) {
  expect_clean_compiles(dense_layer(300, 1096, 200), "sm_90", Precision::kFp16, "wgmma_*");
}

TEST(CompilesForHopper, WgmmaWithWindows) {
  expect_clean_compiles(conv_layer({64, 64}), "sm_90", Precision::kBf16, "wgmma_128x64*");
}

TEST(CompilesForHopper, ConvolutionsWithAddedZeros) {
  expect_clean_compiles(conv_layer({3, 64, 7, 2}), "sm_90", Precision::kFp16, "*mma_*x64*");
  expect_clean_compiles(conv_layer({256, 512, 3, 1, 1, 2}), "sm_90", Precision::kFp16, "wgmma_*_p*");
}

TEST(CompilesForHopper, WgmmaOfInt8AndTf32) {
  expect_clean_compiles(integer_dense_layer(300, 2064, 256, DType::kU8), "sm_90", Precision::kFp16,
                        "wgmma_128x128*");
  expect_clean_compiles(integer_conv_layer({64, 64}, DType::kI8), "sm_90", Precision::kFp16, "wgmma_256x64*");
  expect_clean_compiles(conv_layer({64, 64}), "sm_90", Precision::kTf32, "wgmma_64x64*splitk2");
}

TEST(CompilesForHopper, Halos) {
  expect_clean_compiles(conv_layer({96, 128}), "sm_90", Precision::kFp16, "wgmma_halo_16x16*");
  expect_clean_compiles(conv_layer_of_rank(1, {32, 32, 11, 1, 5}), "sm_90", Precision::kFp16,
                        "wgmma_halo_*x32_pingpong");
}

TEST(CompilesForHopper, Volumes) {
  expect_clean_compiles(conv_layer_of_rank(3, {64, 64, 3, 2}), "sm_90", Precision::kFp16, "*mma_128x64*");
}

TEST(CompilesForHopper, WgmmaOfTwoActivations) {
  expect_clean_compiles(batched_gemm(70, 200, 72, false), "sm_90", Precision::kFp16, "wgmma_128x128*");
}

TEST(CompilesForHopper, WgmmaWithSplitOperands) {
  expect_clean_compiles(dense_layer(300, 1096, 200), "sm_90", Precision::kFp32, "wgmma_*x128*");
}

TEST(CompilesForHopper, AttentionOfEveryKind) {
  expect_clean_compiles(attention_layer(128, Mask::kNone), "sm_90", Precision::kFp16, "wgmma_attention*");
  expect_clean_compiles(grouped_attention({}), "sm_90", Precision::kFp16, "wgmma_attention*");
  expect_clean_compiles(grouped_attention({.heads = 96, .key_heads = 48}), "sm_90", Precision::kFp16,
                        "*_chained");
  expect_clean_compiles(attention_layer(64, Mask::kPositions, 272), "sm_90", Precision::kFp16,
                        "wgmma_attention*");
  expect_clean_compiles(grouped_attention({.key_size = 512, .value_size = 512}), "sm_90", Precision::kFp16,
                        "*attention*");
}

TEST(CompilesForHopper, KernelsThatSpanRegions) {
  expect_clean_compiles(normalized_layers(Norm::kAfter), "sm_90", Precision::kFp16, "wgmma_128x128*");
  expect_clean_compiles(projected_block({64, 128, 3, 2}), "sm_90", Precision::kFp16, "wgmma_sum_128x128*");
  for (const int groups : {256, 32})
    expect_clean_compiles(normalized_convolution(256, groups), "sm_90", Precision::kFp16,
                          "wgmma_halo_moments_16x*");
  expect_clean_compiles(gated_layer(96), "sm_90", Precision::kFp16, "*mma_128x128*");
  expect_clean_compiles(rotary_attention(), "sm_90", Precision::kFp16, "wgmma_128x128*");
  expect_clean_compiles(squeeze_excite(144, 6), "sm_90", Precision::kFp16, "squeeze_excite*");
  expect_clean_compiles(squeeze_excite(144, 6), "sm_80", Precision::kFp32, "squeeze_excite*");
  expect_clean_compiles(convolutions_in_a_row({64, 256, 1}, 128, 40), "sm_90", Precision::kFp16,
                        "wgmma_chain*");
  expect_clean_compiles(convolutions_in_a_row({64, 64}, 256, 8), "sm_90", Precision::kFp16, "wgmma_chain*");
}

TEST(CompilesForHopper, RecurrencesInClusters) {
  expect_clean_compiles(recurrent_layer(Cell::kLstm, 256), "sm_90", Precision::kFp16, "recurrence_*");
  expect_clean_compiles(recurrent_layer(Cell::kLstm, 512), "sm_90", Precision::kFp32, "recurrence_*");
}

TEST(CompilesForHopper, WideIndicesOnlyForALoopThatNeedsThem) {
  for (const auto& [count, type] :
       {std::pair{40000, "using Index = int"}, {50000, "using Index = long long"}}) {
    Builder b;
    const Val x = b.input("x", {DType::kF32, {count, 1}});
    b.add_output("y", reduce(Fn::kMax, x - swap_axes(x, 0, 1), {0, 1}));
    const GpuTactics all(b.finish(), cuda::Architecture{90}.typical_device(), Precision::kFp32);
    const Kernel kernel = all.tactics.at(0).build();
    EXPECT_THAT(cuda::launches_of(kernel).at(0).source, HasSubstr(type));
  }
}

TEST(StallCounts, GrowOnlyWhereAPredicatedWriteFollowsACs2rClosely) {
  const auto instruction = [](uint64_t opcode, uint64_t predicate, uint64_t destination, uint64_t stall) {
    return cuda::MachineInstruction{opcode | predicate << 12U | destination << 16U, stall << 41U};
  };
  const auto zero = [&](uint64_t stall) { return instruction(0x805, 7, 42, stall); };
  const auto write = [&](uint64_t predicate, uint64_t destination) {
    return instruction(0x825, predicate, destination, 1);
  };
  std::vector code{zero(2), write(9, 42), zero(1),      write(7, 10), write(0, 43),
                   zero(1), write(7, 42), write(9, 44), zero(5),      write(9, 42)};
  std::vector expected = code;
  expected[0] = zero(4);
  expected[2] = zero(3);
  cuda::lengthen_stalls(code);
  EXPECT_EQ(code, expected);
}

TEST(Profiles, CountWeightsInTheTypeThatThePlanStores) {
  Builder b;
  b.add_output(
      "y", matmul(b.input("x", {DType::kF16, {8, 256}}), cast(random_weights(b, {256, 64}), DType::kF16)));
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.targets = {"sm_90"};
  const Plan plan = compile_graph(b.finish(), options);
  const fb::VariantT& variant = *plan.data().metadata.variants.at(0);
  EXPECT_EQ(variant.program.at(variant.blocks[0]->steps.back()->work->bytes).a(),
            2 * (8 * 256 + 256 * 64 + 8 * 64));
}

class Compiles : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(, Compiles, testing::Values("sm_80", "sm_86", "sm_90"),
                         [](const auto& each) { return each.param; });

TEST_P(Compiles, Mma) {
  expect_clean_compiles(dense_layer(300, 1096, 200), GetParam(), Precision::kFp16, "mma_*");
  expect_clean_compiles(conv_layer({64, 64}), GetParam(), Precision::kFp16, "mma_64x64*");
  expect_clean_compiles(batched_gemm(33, 21, 17, false), GetParam(), Precision::kBf16, "mma_32x32*");
}

TEST_P(Compiles, MmaOfInt8AndTf32) {
  expect_clean_compiles(integer_dense_layer(300, 2064, 256, DType::kI8), GetParam(), Precision::kFp16,
                        "mma_128x128*");
  expect_clean_compiles(batched_gemm(33, 21, 17, false), GetParam(), Precision::kTf32, "mma_64x64*");
}

TEST_P(Compiles, Simt) {
  expect_clean_compiles(conv_layer({20, 24}), GetParam(), Precision::kFp32, "simt_*");
}

TEST_P(Compiles, Depthwise) {
  expect_clean_compiles(conv_layer({24, 24, 5, 2, 1, 24}), GetParam(), Precision::kFp16, "depthwise_*");
}

TEST_P(Compiles, Attention) {
  expect_clean_compiles(attention_layer(64, Mask::kPadding), GetParam(), Precision::kFp16, "*attention*");
}

TEST_P(Compiles, Fp32OnTensorCores) {
  expect_clean_compiles(dense_layer(300, 1096, 200), GetParam(), Precision::kFp32, "mma_128*");
  expect_clean_compiles(attention_layer(64, Mask::kCausal), GetParam(), Precision::kFp32,
                        "mma_attention_64*");
}

TEST_P(Compiles, Moments) {
  expect_clean_compiles(group_norm_layer(320, 32), GetParam(), Precision::kFp16, "moments_b4");
}

TEST_P(Compiles, Recurrence) {
  expect_clean_compiles(recurrent_layer(Cell::kGru, 48), GetParam(), Precision::kFp16, "recurrence_c1");
}

TEST_P(Compiles, Loops) { expect_clean_compiles(reductions(768), GetParam(), Precision::kFp32, "*"); }

}  // namespace
}  // namespace castiron::test
