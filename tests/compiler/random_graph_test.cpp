#include "support/random_graph.h"

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "ir/print.h"

namespace castiron::test {
namespace {

void for_each_seed(unsigned first, unsigned count, const std::function<void(const RandomGraph&)>& check) {
  for (const unsigned seed : seeds(first, count)) {
    if (testing::Test::HasFailure()) return;
    const RandomGraph random = random_graph(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(random.graph));
    EXPECT_NO_THROW(check(random));
  }
}

CASTIRON_TEST_ON_EACH_DEVICE(RandomGraphs);

TEST_P(RandomGraphs, MatchTheReference) {
  for_each_seed(0, GetParam() == "cpu" ? 600 : 24, [](const RandomGraph& random) {
    EXPECT_TRUE(matches_reference(random.graph, options(), random.feeds, kRandomGraphTolerance));
  });
}

TEST(RandomGraphsWithoutGpu, CompileForOne) {
  for_each_seed(1000, 12, [](const RandomGraph& random) {
    CompileOptions options = options_for("cuda", Precision::kFp16);
    options.targets = {"sm_90"};
    EXPECT_EQ(summarize(compile_graph(random.graph, options)).variants.at(0).architecture, "sm_90");
  });
}

}  // namespace
}  // namespace castiron::test
