// The kernels for a few rows, and weights that stay packed.
#include <gmock/gmock.h>

#include <array>

#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/decoders.h"
#include "compiler/harness.h"

namespace castiron::test {
namespace {

using enum WeightFormat;

// Sizes that fill no panel, step or block, and some that take several stages.
constexpr std::array<BlockLayout, 9> kLayouts = {{
    {kFloat, 264, 200},
    {kFloat, 4104, 72},
    {kFloat, 64, 9000},
    {kInt4, 4128, 72, 32, DType::kBF16, true},
    {kInt4, 200, 3300, 16, DType::kF32, false},
    {kInt4, 520, 200, 128, DType::kF16, true},
    {kInt8, 264, 200, 64, DType::kF16, false},
    {kInt8, 2056, 72, 2064, DType::kF32, true},
    {kFp8, 264, 200, 64, DType::kBF16, false},
}};

std::vector<std::vector<Tensor>> feeds_of_rows(const Graph& graph) {
  std::vector<std::vector<Tensor>> feeds;
  for (const int64_t rows : {1, 0, 3, 8, 13, 16, 17, 50})
    feeds.push_back(random_feed(graph, {{"rows", rows}}));
  return feeds;
}

bool has_tactic(const Plan& plan, const std::string& pattern) {
  return std::ranges::any_of(summarize(plan).variants.at(0).steps,
                             [&](const StepSummary& step) { return matches_wildcard(pattern, step.tactic); });
}

TEST(FewRows, PackedWeightsOnTheCpu) {
  for (const BlockLayout& layout : kLayouts) {
    SCOPED_TRACE(layout.size_k);
    const Graph graph = few_rows_layer(layout);
    const Plan plan = compile_graph(graph, options_for("cpu"));
    EXPECT_TRUE(plan_matches_reference(plan, graph, feeds_of_rows(graph), kExactTolerance, {.threads = 2}));
    if (layout.format == kFloat) continue;
    EXPECT_LT(summarize(plan).variants[0].weight_bytes, 3 * layout.size_k * layout.columns / 2);
  }
}

class Gemv : public testing::TestWithParam<BlockLayout> {};
INSTANTIATE_TEST_SUITE_P(Gpu, Gemv, testing::ValuesIn(kLayouts));

TEST_P(Gemv, MatchesTheReference) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = few_rows_layer(GetParam());
  const Reference reference(graph, feeds_of_rows(graph));
  const auto expect_match = [&](Precision precision, double tolerance,
                                const std::vector<std::string>& targets) {
    CompileOptions options = options_for("cuda", precision);
    options.force_tactic = "gemv*";
    options.targets = targets;
    const Plan plan = compile_graph(graph, options);
    EXPECT_TRUE(has_tactic(plan, "gemv*"));
    EXPECT_TRUE(reference.matches(plan, tolerance)) << name_of(precision) << " " << join(targets, " ");
  };
  expect_match(Precision::kFp32, kExactTolerance, {});
  expect_match(Precision::kFp16, kHalfTolerance, {});
  expect_match(Precision::kFp16, kHalfTolerance, {"compute_75"});
  // It has three bits fewer than FP16.
  if (own_generation().multiplies(DType::kBF16)) expect_match(Precision::kBf16, 8 * kHalfTolerance, {});
}

CASTIRON_TEST_ON_EACH_DEVICE(SplitAttention);

TEST_P(SplitAttention, MatchesTheReference) {
  for (const auto& [shared_heads, head_size] : {std::pair(2, 64), {6, 40}, {1, 128}}) {
    const Graph graph = cached_attention(shared_heads, head_size);
    std::vector<std::vector<Tensor>> feeds;
    for (const auto& [queries, keys] : {std::pair(1, 1), {1, 300}, {1, 2500}, {5, 1100}, {16, 77}, {20, 200}})
      feeds.push_back(random_feed(graph, {{"queries", queries}, {"keys", keys}}));
    const Reference reference(graph, feeds);
    for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
      if (GetParam() == "cpu" && precision != Precision::kFp32) continue;
      CompileOptions chosen = options_for(GetParam(), precision);
      if (GetParam() == "cuda") chosen.force_tactic = "split_attention*";
      const Plan plan = compile_graph(graph, chosen);
      EXPECT_EQ(has_tactic(plan, "split_attention*"), GetParam() == "cuda");
      EXPECT_TRUE(reference.matches(plan, precision == Precision::kFp32 ? kExactTolerance : kHalfTolerance,
                                    {.threads = 2}))
          << head_size << " " << name_of(precision);
    }
  }
}

}  // namespace
}  // namespace castiron::test
