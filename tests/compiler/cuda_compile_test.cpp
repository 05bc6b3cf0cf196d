// Needs no GPU: every family compiles for each architecture, and within its registers and shared memory.
#include <gmock/gmock.h>

#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/decoders.h"
#include "compiler/harness.h"
#include "compiler/narrow_networks.h"
#include "compiler/networks.h"
#include "compiler/span_networks.h"
#include "plan/plan_data.h"
#include "targets/cuda/codegen/nvrtc.h"
#include "targets/cuda/codegen/stall_counts.h"
#include "targets/cuda/gemm/weights.h"
#include "targets/cuda/launch.h"

namespace castiron::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr size_t kAll = 1000;

struct Toolchain {
  cuda::Architecture architecture;
  const cuda::Nvrtc* nvrtc;
};

// Each of the first `most` tactics that match.
void expect_clean_compiles(const Graph& graph, const Toolchain& toolchain, Precision precision,
                           const std::string& pattern, size_t most = kAll) {
  const cuda::DeviceInfo device = toolchain.architecture.typical_device();
  GpuTactics all(graph, device, precision, pattern);
  std::erase_if(all.tactics, [&](const Tactic& tactic) { return !matches_wildcard(pattern, tactic.name); });
  ASSERT_FALSE(all.tactics.empty()) << "no tactic matches " << pattern;
  run_in_parallel(std::min(all.tactics.size(), most), [&](size_t i) {
    SCOPED_TRACE(all.tactics[i].name);
    const Kernel kernel = all.tactics[i].build();
    for (const cuda::Launch& launch : cuda::launches_of(kernel)) {
      const std::string report =
          cuda::resource_report(*toolchain.nvrtc, launch.source, toolchain.architecture);
      EXPECT_THAT(report, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"));
      EXPECT_THAT(report, Not(HasSubstr("Potential Performance Loss")));
      const size_t end = report.find(" bytes smem");
      const int static_bytes =
          end == std::string::npos ? 0 : std::stoi(report.substr(report.rfind(' ', end - 1)));
      EXPECT_LE(launch.shared_bytes + static_bytes, device.shared_bytes);
    }
  });
}

// With the NVRTC that a card on the latest driver gets.
Toolchain latest_for(const std::string& name) {
  constexpr int kAnyDriver = 1000000;
  const cuda::Architecture architecture = cuda::Architecture::of_target(name);
  std::string why_not;
  return {architecture, cuda::choose_nvrtc(architecture, kAnyDriver, why_not)};
}

void expect_clean_compiles(const Graph& graph, const std::string& architecture, Precision precision,
                           const std::string& pattern) {
  expect_clean_compiles(graph, latest_for(architecture), precision, pattern);
}

TEST(CompilesForEachCard, KernelsForFewRows) {
  for (const std::string name : {"sm_75", "sm_86", "sm_90"}) {
    const Toolchain toolchain = latest_for(name);
    for (const Graph& graph :
         {few_rows_layer({WeightFormat::kFloat, 2048, 16384}),
          few_rows_layer({WeightFormat::kInt4, 8192, 64, 32, DType::kBF16, true}), cached_attention(2, 64)}) {
      const GpuTactics all(graph, toolchain.architecture.typical_device(), Precision::kFp16);
      const auto has_gemm = [](const Step& step) {
        const auto* own = std::get_if<Region>(&step.work);
        return own != nullptr && !std::holds_alternative<LoopProgram>(own->work);
      };
      const auto& region = std::get<Region>(std::ranges::find_if(all.schedule.main.steps, has_gemm)->work);
      const std::vector<StreamingTactic> tactics = all.target->streaming_tactics(region, "");
      ASSERT_FALSE(tactics.empty()) << name;
      for (const auto& [rows, tactic] : tactics) {
        const Kernel kernel = tactic.build();
        for (const cuda::Launch& launch : cuda::launches_of(kernel)) {
          EXPECT_THAT(cuda::resource_report(*toolchain.nvrtc, launch.source, toolchain.architecture),
                      HasSubstr(" 0 bytes spill stores"))
              << name << " " << tactic.name;
          EXPECT_LE(launch.shared_bytes, toolchain.architecture.typical_device().shared_bytes);
        }
      }
    }
  }
}

TEST(CompilesForHopper, Wgmma) {
  expect_clean_compiles(dense_layer(300, 1096, 200), "sm_90", Precision::kFp16, "wgmma_*");
}

TEST(CompilesForHopper, WgmmaWithWindows) {
  expect_clean_compiles(conv_layer({64, 64}), "sm_90", Precision::kBf16, "wgmma_128x64*");
}

TEST(CompilesForHopper, ConvolutionsWithAddedZeros) {
  expect_clean_compiles(conv_layer({3, 64, 7, 2}), "sm_90", Precision::kFp16, "wgmma_*x64*");
  expect_clean_compiles(conv_layer({3, 64, 7, 2}), "sm_90", Precision::kFp16, "mma_*x64x*_w4_s?");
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
  expect_clean_compiles(gated_layer(96), "sm_90", Precision::kFp16, "wgmma_128x128*");
  expect_clean_compiles(rotary_attention(), "sm_90", Precision::kFp16, "wgmma_128x128*");
  expect_clean_compiles(squeeze_excite(144, 6), "sm_90", Precision::kFp16, "squeeze_excite*");
  expect_clean_compiles(squeeze_excite(144, 6), "sm_80", Precision::kFp32, "squeeze_excite*");
  expect_clean_compiles(convolutions_in_a_row({64, 256, 1}, 128, 40), "sm_90", Precision::kFp16,
                        "wgmma_chain*");
  expect_clean_compiles(convolutions_in_a_row({64, 64}, 256, 8), "sm_90", Precision::kFp16, "wgmma_chain*");
}

TEST(CompilesForHopper, StagedEpiloguesAndChainsOfBytes) {
  expect_clean_compiles(half_residual_layer(30000, 72, 256), "sm_90", Precision::kFp16, "*_staged");
  expect_clean_compiles(byte_layers(DType::kU8, 64, 256, 16), "sm_90", Precision::kFp16,
                        "wgmma_128x128*_staged");
  expect_clean_compiles(byte_layers(DType::kU8, 64, 256, 64, 30000), "sm_90", Precision::kFp16,
                        "wgmma_chain*");
  expect_clean_compiles(byte_layers(DType::kF8, 64, 256, 64, 30000), "sm_90", Precision::kFp16,
                        "wgmma_chain*");
}

TEST(CompilesForHopper, SparseGemms) {
  expect_clean_compiles(sparse(half_residual_layer(3000, 136, 328)), "sm_90", Precision::kFp16,
                        "*mma_sparse*");
  expect_clean_compiles(sparse(gated_layer(96)), "sm_90", Precision::kFp16, "*mma_sparse_128*");
  expect_clean_compiles(sparse(integer_conv_layer({128, 144}, DType::kU8)), "sm_90", Precision::kFp16,
                        "*mma_sparse_128*");
}

TEST(CompilesForHopper, AttentionInFp8) {
  expect_clean_compiles(float8_attention(64, false), "sm_90", Precision::kFp8, "wgmma_attention*");
  expect_clean_compiles(float8_attention(128, true), "sm_90", Precision::kFp8, "wgmma_attention*");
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

TEST(LibraryWeights, HaveARowForEachColumnInTheTypeOfTheGemm) {
  constexpr int64_t kSizeK = 16;
  constexpr int64_t kSizeN = 32;
  const Tensor weights =
      converted(converted(random_tensor(DType::kF32, {kSizeK, kSizeN}, 1), DType::kF16), DType::kF32);
  Builder b;
  b.add_output("y", matmul(b.input("x", {DType::kF32, {8, kSizeK}}), b.constant(weights)));
  const GpuTactics all(b.finish(), cuda::Architecture{90}.typical_device(), Precision::kFp16);
  const cuda::TargetOptions card{cuda::Architecture{90}.typical_device()};
  const Tensor packed = cuda::packed_weights({std::get<Region>(all.schedule.main.steps.back().work), card},
                                             {cuda::WeightLayout::Kind::kKMajor});
  ASSERT_EQ(packed.dtype(), DType::kF16);
  const std::vector<double> values = to_doubles(packed);
  for (int64_t i = 0; i < weights.size(); ++i)
    EXPECT_EQ(values.at(i % kSizeN * kSizeK + i / kSizeN), weights.values<float>()[i]);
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

// Every tactic of the families that cards without wgmma have, on one card for each way to load.
class CompilesEveryTactic : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(, CompilesEveryTactic, testing::Values("sm_75", "sm_86", "sm_120"),
                         [](const auto& each) { return each.param; });

TEST_P(CompilesEveryTactic, OfGemmsAndAttention) {
  CASTIRON_REQUIRE_NVRTC(GetParam());
  const std::string family = latest_for(GetParam()).architecture.features().has_tma ? "tma_mma_" : "mma_";
  expect_clean_compiles(dense_layer(300, 1096, 200), GetParam(), Precision::kFp16, family + "*");
  expect_clean_compiles(conv_layer({64, 200}), GetParam(), Precision::kFp16, family + "?*8x*_persistent");
  expect_clean_compiles(attention_layer(64, Mask::kPadding), GetParam(), Precision::kFp16,
                        family + "attention*");
}

TEST(CompilesForAmpere, KernelsThatSpanRegions) {
  expect_clean_compiles(normalized_layers(Norm::kAfter), "sm_80", Precision::kFp16, "mma_128x128*_w4_s?");
  expect_clean_compiles(wide_normalized_layers(), "sm_80", Precision::kFp16, "mma_*x128x*");
  expect_clean_compiles(gated_layer(96), "sm_80", Precision::kFp16, "mma_128x128*");
  expect_clean_compiles(projected_block({64, 128, 3, 2}), "sm_80", Precision::kFp16, "mma_sum_128x128*");
  expect_clean_compiles(normalized_convolution(256, 32), "sm_80", Precision::kFp16,
                        "mma_halo_moments_16x16*");
  expect_clean_compiles(convolutions_in_a_row({64, 256, 1}, 128, 40), "sm_80", Precision::kFp16,
                        "mma_chain*");
  expect_clean_compiles(convolutions_in_a_row({64, 256, 1}, 64, 40), "sm_80", Precision::kFp16, "mma_chain*");
}

TEST(CompilesForTuring, Halos) {
  expect_clean_compiles(conv_layer({96, 128}), "sm_75", Precision::kFp16, "mma_halo_*");
}

TEST(CompilesForAmpere, Fp32OnTensorCores) {
  expect_clean_compiles(dense_layer(300, 1096, 200), "sm_80", Precision::kFp32, "mma_128*");
  expect_clean_compiles(attention_layer(64, Mask::kPadding), "sm_80", Precision::kFp32, "mma_attention*");
}

TEST(CompilesForAmpere, Loops) { expect_clean_compiles(reductions(768), "sm_80", Precision::kFp32, "*"); }

// One tactic of each family, with the NVRTC that --target takes.
class CompilesEveryFamily : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    std::string why_not;
    toolchain_ = {{GetParam()}, cuda::choose_nvrtc({GetParam()}, std::nullopt, why_not)};
    if (toolchain_.nvrtc == nullptr) GTEST_SKIP() << why_not;
  }

  static cuda::Generation features() { return cuda::generation_of(GetParam()); }
  static std::string family_of(DType dtype) { return features().multiplies(dtype) ? "mma_" : "simt_"; }
  void check(const Graph& graph, Precision precision, const std::string& pattern) const {
    expect_clean_compiles(graph, toolchain_, precision, pattern, 1);
  }

 private:
  Toolchain toolchain_;
};

std::vector<int> capabilities() {
  std::vector<int> all;
  for (const cuda::Generation& each : cuda::generations()) all.push_back(each.capability);
  return all;
}

INSTANTIATE_TEST_SUITE_P(, CompilesEveryFamily, testing::ValuesIn(capabilities()),
                         [](const auto& each) { return cuda::Architecture{each.param}.name(); });

TEST_P(CompilesEveryFamily, OfGemms) {
  check(dense_layer(3000, 1096, 2000), Precision::kFp16, family_of(DType::kF16) + "128x128*");
  check(batched_gemm(33, 21, 17, false), Precision::kBf16, family_of(DType::kBF16) + "32x32*");
  check(integer_conv_layer({64, 64}, DType::kU8), Precision::kFp16, family_of(DType::kU8) + "64x64*");
  check(conv_layer({20, 24}), Precision::kFp32, "simt_*");
  check(conv_layer({24, 24, 5, 2, 1, 24}), Precision::kFp16, "depthwise_*");
  if (features().multiplies(DType::kF16)) {
    check(dense_layer(30, 1096, 200), Precision::kFp16, "mma_*splitk*");
    check(recurrent_layer(Cell::kGru, 48), Precision::kFp16, "recurrence_*");
  }
  if (features().multiplies(DType::kF32)) check(dense_layer(300, 1096, 200), Precision::kFp32, "mma_64x64*");
  if (features().multiplies(DType::kF16)) {
    check(normalized_convolution(64, 32), Precision::kFp16, "mma_halo_moments*");
    check(convolutions_in_a_row({64, 256, 1}, 64, 40), Precision::kFp16, "mma_chain*");
  }
  check(integer_conv_layer({24, 24, 5, 2, 1, 24}, DType::kU8), Precision::kFp16, "depthwise_*");
  if (features().has_sparse_mma()) {
    check(sparse(dense_layer(300, 1096, 200)), Precision::kFp16, "mma_sparse*");
    check(sparse(integer_conv_layer({128, 144}, DType::kU8)), Precision::kFp16, "mma_sparse*");
  }
  if (features().multiplies(DType::kF8)) check(float8_conv_layer({64, 48}), Precision::kFp16, "mma_64x64*");
  if (features().has_tma) check(conv_layer({64, 64}), Precision::kFp16, "tma_mma_*");
  if (features().has_wgmma) {
    for (const char* pattern : {"wgmma_*splitk*", "wgmma_128x64*pingpong_multicast", "wgmma_halo*"})
      check(conv_layer({64, 64}), Precision::kFp16, pattern);
    check(convolutions_in_a_row({64, 256, 1}, 128, 40), Precision::kFp16, "wgmma_chain*");
  }
}

TEST_P(CompilesEveryFamily, OfAttention) {
  const Graph graph = attention_layer(64, Mask::kCausal);
  check(graph, Precision::kFp16, family_of(DType::kF16) + "attention*");
  check(graph, Precision::kFp32, family_of(DType::kF32) + "attention*");
  if (features().multiplies(DType::kF8)) check(float8_attention(64, true), Precision::kFp8, "mma_attention*");
  if (features().has_tma) check(graph, Precision::kBf16, "tma_mma_attention*");
  if (features().has_wgmma) check(graph, Precision::kFp16, "wgmma_attention*");
}

TEST_P(CompilesEveryFamily, OfOtherKernels) {
  check(group_norm_layer(320, 32), Precision::kFp16, "moments_*");
  check(squeeze_excite(144, 6), Precision::kFp16, "squeeze_excite*");
  for (const char* pattern : {"rows_*", "columns_*"}) check(reductions(768), Precision::kFp32, pattern);
  Builder b;
  const Val x = b.input("x", {DType::kF32, {2, 3, 2500}});
  const auto [scores, order] = top_k(x, 2, 2500, true);
  b.add_output("kept", b.add(op::Nms{}, {b.input("boxes", {DType::kF32, {2, 2500, 4}}), order,
                                         less(-0.5, scores), b.scalar(0.3, DType::kF32)}));
  b.add_output("scan", scan(Fn::kAdd, x, 2));
  b.add_output("sums", scatter(slice(x, 2, 0, 4), x, {b.input("index", {DType::kI64, {2500}})}, 2, Fn::kAdd));
  b.add_output("turned", swap_axes(b.input("square", {DType::kF32, {512, 512}}), 0, 1));
  const Graph graph = b.finish();
  for (const char* pattern : {"top_k*", "nms", "scan_*", "scatter_*", "flat_*", "transpose_*"})
    check(graph, Precision::kFp32, pattern);
}

}  // namespace
}  // namespace castiron::test
