#include <set>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "frontends/lowerings/random.h"
#include "ir/evaluate.h"

namespace castiron::test {
namespace {

using Draws = std::vector<std::vector<double>>;

Graph noise(bool is_seeded = false) {
  Builder b;
  b.add_output("y", random_uniform({b.scalar(0, DType::kI64), 7, is_seeded}, {64}));
  return b.finish();
}

// Four runs, so that a GPU replays its graph, in each of two contexts.
Draws draws_of(const Plan& plan, std::optional<uint64_t> seed) {
  const Engine engine(plan, {.seed = seed});
  Draws draws;
  for (int number = 0; number < 2; ++number) {
    Context context(engine);
    for (int run = 0; run < 4; ++run) draws.push_back(to_doubles(context.run({}).at("y")));
  }
  return draws;
}

size_t count_distinct(std::initializer_list<Draws> lists) {
  std::set<std::vector<double>> distinct;
  for (const Draws& draws : lists) distinct.insert(draws.begin(), draws.end());
  return distinct.size();
}

CASTIRON_TEST_ON_EACH_DEVICE(RandomNumbers);

TEST_P(RandomNumbers, AreNewInEachRunContextAndEngine) {
  const Plan plan = compile_graph(noise(), options());
  EXPECT_EQ(count_distinct({draws_of(plan, std::nullopt), draws_of(plan, std::nullopt)}), 16);
  EXPECT_TRUE(Engine(plan).inputs().empty());
  EXPECT_EQ(Engine(plan).outputs().size(), 1);
}

TEST_P(RandomNumbers, RepeatWithASeedOnEveryDevice) {
  const Plan plan = compile_graph(noise(), options());
  EXPECT_EQ(draws_of(plan, 5), draws_of(compile_graph(noise(), options_for("cpu")), 5));
  EXPECT_EQ(count_distinct({draws_of(plan, 5), draws_of(plan, 6)}), 16);
  EXPECT_EQ(draws_of(plan, 0)[0], to_doubles(evaluate(noise(), {})[0]));
}

TEST_P(RandomNumbers, OfANodeWithItsOwnSeedRepeatInEveryEngine) {
  const Plan plan = compile_graph(noise(true), options());
  EXPECT_EQ(draws_of(plan, std::nullopt), draws_of(plan, std::nullopt));
  EXPECT_EQ(count_distinct({draws_of(plan, std::nullopt)}), 8);
}

TEST_P(RandomNumbers, GoOnFromOneRangeOfShapesToTheNext) {
  CompileOptions ranges = options();
  ranges.shapes = {{"x", {1}, {1}, {1}}, {"x", {2}, {2}, {2}}};
  const auto importer = [](const ImportOptions& import, Aliases&) {
    Builder b;
    b.input("x", {DType::kF32, to_shape(import.shapes.at(0).opt)});
    b.add_output("y", random_uniform({b.scalar(0, DType::kI64)}, {64}));
    return b.finish();
  };
  Context context(Engine(compile_ranges(importer, ranges), {.seed = 1}));
  Draws draws;
  for (const int64_t size : {1, 2, 1, 2})
    draws.push_back(to_doubles(context.run({{"x", Tensor(DType::kF32, {size})}}).at("y")));
  EXPECT_EQ(count_distinct({draws}), 4);
}

}  // namespace
}  // namespace castiron::test
