#include <random>

#include "ir/evaluate.h"
#include "passes/harness.h"
#include "passes/pipeline.h"
#include "support/random_graph.h"

namespace castiron::test {
namespace {

void expect_same_results(unsigned seed, const std::vector<std::string>& disabled) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  const RandomGraph sample = random_graph(seed);
  const Graph result = trim(optimize(sample.graph, disabled), disabled);
  for (const std::vector<Tensor>& feed : sample.feeds) {
    const std::vector<Tensor> expected = evaluate(sample.graph, feed);
    const std::vector<Tensor> actual = evaluate(result, feed);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(is_close(actual.at(i), expected[i], kRandomGraphTolerance))
          << "output " << i << " of\n"
          << to_string(sample.graph) << "which became\n"
          << to_string(result);
    }
  }
}

TEST(Optimize, KeepsTheResultsOfRandomGraphs) {
  for (unsigned seed = 0; seed < 1000 && !HasFailure(); ++seed) expect_same_results(seed, {});
}

// There are too many sets to try all. This many hold every combination of any few passes.
TEST(Optimize, KeepsThemWithRandomSetsOfPassesOff) {
  for (unsigned seed = 10000; seed < 14096 && !HasFailure(); ++seed) {
    std::mt19937 coin(seed);
    std::vector<std::string> disabled;
    for (const std::string_view name : pass_names()) {
      if (coin() % 2 != 0) disabled.emplace_back(name);
    }
    expect_same_results(seed, disabled);
  }
}

TEST(Optimize, RefusesAnUnknownPass) {
  const std::vector<std::string> disabled{"simplfy"};
  EXPECT_TRUE(is_refused([&] { optimize(Graph(), disabled); }, {"'simplfy'", "simplify, fold_constants"}));
}

TEST(Optimize, TakesALongChain) {
  Builder builder;
  Val x = builder.input("x", {DType::kF32, {new_symbol(builder, "n"), 6}});
  for (int i = 0; i < 2000; ++i) x = swap_axes(x, 0, 1);
  for (int i = 0; i < 5000; ++i) x = x * (i % 2 == 0 ? 2 : 0.5);
  builder.add_output("y", x);
  EXPECT_EQ(outline(optimize(builder.finish())), "");
}

CASTIRON_PASS_SUITE(Pipeline);

TEST_P(Pipeline, SkipsADisabledPass) {
  const Val x = input({extent("n", 3)});
  const std::vector<std::string> disabled{"merge_duplicates"};
  const auto pass = [&](Graph graph) { return optimize(std::move(graph), disabled); };
  EXPECT_EQ(outline(check(pass, {map(Fn::kExp, x), map(Fn::kExp, x)})), "exp exp");
}

TEST_P(Pipeline, ReachesIntoSubgraphs) {
  const Val x = input({extent("n", 3), 2});
  Builder inner(builder_.graph().symbols);
  inner.add_output("", 1 / (1 + map(Fn::kExp, -(inner.input("", x.type()) * 1))));
  const auto branch = std::make_shared<const Graph>(inner.finish());
  const Graph graph =
      check(optimized, {builder_.add(op::If{branch, branch, {x.type()}}, {input({}, DType::kBool), x})});
  for (const Graph* each : subgraphs(find_node(graph, "if").op)) EXPECT_EQ(outline(*each), "sigmoid");
}

TEST_P(Pipeline, LeavesAnEncoderLayerWithOneGemmBeforeItsAttention) {
  const Dim batch = extent("batch", 2);
  const Dim length = extent("length", 5);
  const Val x = input({batch, length, 8});
  const Val mask = input({extent("other_batch", 2), length}, DType::kBool);
  const Val kept = gather(mask, {iota(builder_, batch, 0, 4), iota(builder_, length, 3, 4)}, 0) &
                   less_equal(0, iota(builder_, length, 2, 4));
  const auto heads = [&] {
    const Val product = matmul(x, weights({8, 8}));
    return swap_axes(reshape(product + weights({8}), {batch, length, 2, 4}), 1, 2);
  };
  const Val q = heads();
  const Val k = reshape(swap_axes(reshape(heads(), {batch * 2, length, 4}), 1, 2), {batch, 2, 4, length});
  const Val v = heads();
  const Val bias = select(kept, scalar_like(x, 0), scalar_like(x, -3.4e38));
  const Graph graph = check(optimized, {matmul(softmax(matmul(q * 0.7, k * 0.7) + bias, {3}), v)});
  EXPECT_EQ(work_outline(graph), "matmul add select attention");
  EXPECT_EQ(graph.type(find_node(graph, "select").outputs[0]).shape, (Shape{batch, 1, 1, length}));
}

}  // namespace
}  // namespace castiron::test
