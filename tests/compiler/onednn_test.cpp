#include "runtime/cpu/gemm/onednn.h"

#include <algorithm>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "runtime/cpu/processor.h"

namespace castiron::test {
namespace {

CompileOptions with_onednn(Precision precision) {
  CompileOptions options = options_for("cpu", precision);
  options.tactic_libraries = {"onednn"};
  options.force_tactic = "onednn_*";
  return options;
}

void check(Precision precision, double tolerance) {
  if (std::string why_not; !cpu::has_onednn(why_not)) GTEST_SKIP() << why_not;
  for (const Graph& graph :
       {dense_layer(601, 96, 200), conv_layer({20, 70, 3, 2, 2}), conv_layer({3, 8, 7, 2})}) {
    const Plan plan = compile_graph(graph, with_onednn(precision));
    EXPECT_EQ(summarize(plan).variants[0].libraries, std::vector<std::string>{"onednn"});
    EXPECT_TRUE(plan_matches_reference(
        plan, graph,
        {random_feed(graph), random_feed(graph, {{"rows", 1}, {"height", 63}, {"width", 41}}),
         random_feed(graph, {{"rows", 0}, {"batch", 0}})},
        tolerance));
  }
}

TEST(OneDnn, MatchesTheReferenceInFp32) { check(Precision::kFp32, 1e-4); }

TEST(OneDnn, MatchesTheReferenceInBf16) {
  if (cpu::instruction_set() < cpu::InstructionSet::kAvx512) GTEST_SKIP() << "BF16 needs AVX-512";
  check(Precision::kBf16, 3e-2);
}

TEST(OneDnn, IsUsedOnlyOnRequestAndNamedIfAbsent) {
  const Graph graph = dense_layer(8, 16, 16);
  CompileOptions options = with_onednn(Precision::kFp32);
  if (std::string why_not; !cpu::has_onednn(why_not)) {
    EXPECT_TRUE(
        is_refused([&] { compile_graph(graph, options); }, {"libdnnl.so.3", "options.tactic_libraries"}));
  }
  options.tactic_libraries.clear();
  EXPECT_TRUE(summarize(compile_graph(graph, options)).variants[0].libraries.empty());
}

}  // namespace
}  // namespace castiron::test
