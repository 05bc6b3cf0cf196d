// Loops and Scatters whose buffers are updated in place: what they no longer copy, and that nothing is
// overwritten while it is still needed.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/recurrence.h"
#include "frontends/lowerings/shapes.h"
#include "ir/print.h"

namespace castiron::test {
namespace {

using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::Not;

std::vector<StepSummary> steps_in_loops(const Plan& plan) {
  std::vector<StepSummary> steps = summarize(plan).variants.at(0).steps;
  std::erase_if(steps, [](const StepSummary& step) { return step.depth == 0; });
  return steps;
}

std::vector<std::string> kinds_in_loops(const Plan& plan) {
  std::vector<std::string> kinds;
  for (const StepSummary& step : steps_in_loops(plan)) kinds.push_back(step.kind);
  return kinds;
}

std::vector<std::vector<Tensor>> feeds_of_lengths(const Graph& graph, const std::vector<int64_t>& lengths) {
  std::vector<std::vector<Tensor>> feeds;
  for (const int64_t length : lengths) feeds.push_back(random_feed(graph, {{"steps", length}}));
  return feeds;
}

CASTIRON_TEST_ON_EACH_DEVICE(InPlace);

TEST_P(InPlace, ARecurrenceNeitherCopiesNorAsksTheDevice) {
  Builder b;
  // Too many units for the GPU to make one kernel of the loop.
  constexpr int64_t kUnits = 520;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "steps"), 2, kUnits}});
  const Val weights = random_weights(b, {kUnits, kUnits}, 0.03);
  const Cell cell = [&](Nested& body, Val input, const std::vector<Val>& states) {
    return std::vector{map(Fn::kTanh, input + matmul(states[0], body.capture(weights)))};
  };
  const Recurrence result =
      run_recurrence(x, {b.input("start", {DType::kF32, {2, kUnits}})}, {}, false, cell);
  b.add_output("all", result.outputs);
  b.add_output("last", result.states[0]);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  EXPECT_THAT(kinds_in_loops(plan), ElementsAre("matmul", "loop"));
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds_of_lengths(graph, {5, 0, 1, 2, 40})));
}

TEST_P(InPlace, TheKernelThatComputesAStateAddsItToTheOutputs) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "steps"), 3, 35}});
  const Cell cell = [&](Nested&, Val input, const std::vector<Val>& states) {
    return std::vector{map(Fn::kTanh, input + states[0])};
  };
  b.add_output("all", run_recurrence(x, {b.input("start", {DType::kF32, {3, 35}})}, {}, false, cell).outputs);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  EXPECT_THAT(kinds_in_loops(plan), ElementsAre("loop"));
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds_of_lengths(graph, {5, 0, 1, 2})));
}

TEST_P(InPlace, AScatterInALoopWritesOnlyItsRow) {
  Builder b;
  const Dim steps = new_symbol(b, "steps", 0, 50);
  LoopBuilder loop(b, b.dim_value(steps), {});
  const Val table = loop.carry(b.input("table", {DType::kF32, {50, 7}}));
  const Val row =
      gather(loop.body().capture(b.input("rows", {DType::kF32, {steps, 7}})), {loop.body().iteration()}, 0);
  b.add_output("y", loop.finish({}, {scatter(table, row * 2, {loop.body().iteration()}, 0)}, {}).carried[0]);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  ASSERT_THAT(kinds_in_loops(plan), ElementsAre("loop"));
  EXPECT_EQ(steps_in_loops(plan)[0].size, "7");
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds_of_lengths(graph, {3, 0, 50})));
}

TEST_P(InPlace, AConcatOntoACarriedValueWritesOnlyItsEnd) {
  Builder b;
  const Dim steps = new_symbol(b, "steps");
  const Val rows = b.input("rows", {DType::kF32, {steps, 7}});
  LoopBuilder loop(b, b.dim_value(steps), {});
  const Val history = loop.carry(b.input("first", {DType::kF32, {2, 7}}), {0});
  const Val row = unsqueeze(gather(loop.body().capture(rows), {loop.body().iteration()}, 0), 0);
  b.add_output("y", loop.finish({}, {concat({history, row * 2}, 0)}, {}).carried[0]);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  ASSERT_THAT(kinds_in_loops(plan), ElementsAre("loop"));
  EXPECT_EQ(steps_in_loops(plan)[0].size, "7");
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds_of_lengths(graph, {3, 0, 300, 1})));
}

TEST_P(InPlace, AWhileLoopOnItsCounterIsCountedByTheHost) {
  Builder b;
  const Val limit = b.input("limit", {DType::kI32, {}});
  const Val zero = b.scalar(0, DType::kI32);
  LoopBuilder loop(b, {}, less(zero, limit));
  const Val count = loop.carry(zero) + 1;
  const Val total = loop.carry(b.input("x", {DType::kF32, {9}})) + cast(count, DType::kF32);
  b.add_output("y", loop.finish(less(count, loop.body().capture(limit)), {count, total}, {}).carried[1]);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  EXPECT_THAT(kinds_in_loops(plan), Each(Not(AnyOf("read", "copy"))));
  std::vector<std::vector<Tensor>> feeds;
  for (const int bound : {4, 0, -3, 25})
    feeds.push_back({scalar_tensor(bound, DType::kI32), random_tensor(DType::kF32, {9}, 1)});
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds));
}

// Graphs of 4 x 4 matrices in which any value may be updated, carried twice, or read after an update.
class AliasingGraph {
 public:
  explicit AliasingGraph(unsigned seed) : random_(seed) {}

  Graph make() {
    Builder b;
    steps_ = b.input("rows", {DType::kF32, {new_symbol(b, "steps", 0, 4, 3)}}).dim(0);
    const Val x = b.input("x", {DType::kF32, {4, 4}});
    Scope scope{{x, x * 0.5, random_weights(b, {4, 4})}, b.input("index", {DType::kI64, {}})};
    add_nodes(scope, 2, 0);
    add_loop(scope, 0);
    add_nodes(scope, 2, 0);
    for (int i = 0; i < 3; ++i) b.add_output("y" + std::to_string(i), pick(scope));
    return b.finish();
  }

 private:
  struct Scope {
    std::vector<Val> values;
    Val index;  // From 0 to 3.
  };

  size_t below(size_t count) { return random_() % count; }
  // Mostly a recent one, so that chains of updates form.
  Val pick(const Scope& scope) {
    const size_t count = scope.values.size();
    return scope.values[count - 1 - std::min(below(count), below(count))];
  }

  void add_nodes(Scope& scope, size_t count, int depth) {
    for (size_t i = 0; i < count; ++i) {
      const Val a = pick(scope);
      const Val b = pick(scope);
      const Val row = gather(b, {3 - scope.index}, 0);
      switch (below(depth < 2 ? 9 : 7)) {
        case 0: scope.values.push_back(map(Fn::kTanh, a + b)); break;
        case 1: scope.values.push_back(swap_axes(a, 0, 1)); break;
        case 2: scope.values.push_back(scatter(a, row, {scope.index}, 0)); break;
        case 3: scope.values.push_back(scatter(a, row * 0.5, {scope.index}, 0, Fn::kAdd)); break;
        case 4: scope.values.push_back(scatter(a, row, {scope.index}, 1)); break;
        case 5: scope.values.push_back(map(Fn::kTanh, matmul(a, b) * 0.25)); break;
        case 6: scope.values.push_back(reverse(a, 0)); break;
        case 7: add_branches(scope, depth); break;
        default: add_loop(scope, depth);
      }
    }
  }

  Scope captured(const Scope& outer, Nested& nested) {
    return {{nested.capture(pick(outer)), nested.capture(pick(outer))}, nested.capture(outer.index)};
  }

  void add_branches(Scope& scope, int depth) {
    const auto fill = [&](Nested& nested) {
      Scope inner = captured(scope, nested);
      add_nodes(inner, below(3), depth + 1);
      return Branch{nested, {pick(inner), pick(inner)}};
    };
    Nested taken(scope.index.builder());
    Nested other(scope.index.builder());
    const Branch first = fill(taken);
    const Branch second = fill(other);
    for (const Val result : add_if(less(scope.index, 2), first, second)) scope.values.push_back(result);
  }

  void add_loop(Scope& scope, int depth) {
    Builder& builder = scope.index.builder();
    LoopBuilder loop(builder, below(2) == 0 ? builder.dim_value(steps_) : scope.index, {});
    const size_t count = 1 + below(3);
    std::vector<Val> carried;
    for (size_t i = 0; i < count; ++i) carried.push_back(loop.carry(pick(scope)));
    const Val history = below(3) == 0 ? loop.carry(pick(scope), {0}) : Val();
    Scope inner = captured(scope, loop.body());
    inner.values.insert(inner.values.end(), carried.begin(), carried.end());
    if (below(3) != 0) inner.index = loop.body().iteration();
    if (history) inner.values.push_back(slice(history, 0, history.dim(0) - 4, 4));
    add_nodes(inner, below(5), depth + 1);
    std::vector<Val> next;
    for (size_t i = 0; i < count; ++i) next.push_back(pick(inner));
    if (history) next.push_back(concat({history, slice(pick(inner), 0, 1, 1)}, 0));
    const std::vector<Val> collected(below(2), pick(inner));
    const LoopBuilder::Results results = loop.finish({}, next, collected);
    for (const Val all : results.stacked) scope.values.push_back(squeeze(reduce(Fn::kAdd, all, {0}), 0));
    for (const Val last : results.carried) scope.values.push_back(slice(last, 0, last.dim(0) - 4, 4));
  }

  std::mt19937 random_;
  Dim steps_;
};

TEST_P(InPlace, NothingIsOverwrittenWhileItIsNeeded) {
  for (const unsigned seed : seeds(0, GetParam() == "cpu" ? 400 : 40)) {
    const Graph graph = AliasingGraph(seed).make();
    std::vector<std::vector<Tensor>> feeds = feeds_of_lengths(graph, {3, 0, 4, 1});
    for (size_t i = 0; i < feeds.size(); ++i)
      feeds[i][2] = scalar_tensor(3.0 - static_cast<double>(i), DType::kI64);
    ASSERT_TRUE(matches_reference(graph, options(), feeds)) << "seed " << seed << ":\n" << to_string(graph);
  }
}

TEST(InPlaceOnTheCpu, ACallersWorkspaceChangesNoResult) {
  for (const unsigned seed : seeds(0, 200)) {
    const Graph graph = AliasingGraph(seed).make();
    const Engine engine(compile_graph(graph, options_for("cpu")));
    const std::map<std::string, Tensor> feed = by_name(graph, random_feed(graph));
    const std::map<std::string, Tensor> expected = Context(engine).run(feed);
    Context context(engine);
    for (const auto& [name, input] : feed)
      context.set_input(name, {input.dtype(), input.shape(), input.data()});
    std::vector<std::byte> workspace(context.workspace_bytes());
    context.set_workspace(workspace.data(), workspace.size());
    for (int run = 0; run < 2; ++run) {
      std::ranges::fill(workspace, std::byte{0xff});
      for (const auto& [name, output] : context.run(feed))
        ASSERT_TRUE(identical(output, expected.at(name))) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace castiron::test
