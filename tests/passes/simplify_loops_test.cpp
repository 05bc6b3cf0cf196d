#include <algorithm>

#include "frontends/lowerings/control_flow.h"
#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(SimplifyLoops);

size_t carried_count(const Graph& graph) {
  return std::ranges::find_if(graph.nodes, [](const Node& node) { return node.is<op::Loop>(); })
      ->outputs.size();
}

TEST_P(SimplifyLoops, CarriesOnlyWhatChangesAndIsUsed) {
  const Dim steps = extent("steps", 3);
  const Val x = input({steps});
  LoopBuilder loop(builder_, builder_.dim_value(steps), {});
  const Val fixed = loop.carry(x);
  const Val unused = loop.carry(x);
  const Val counter = loop.carry(builder_.scalar(5, DType::kI64));
  const Val total = loop.carry(x);
  const std::vector<Val> last =
      loop.finish({}, {fixed, unused * 2, counter + 2, total + fixed * cast(counter, DType::kF32)}, {})
          .carried;
  EXPECT_EQ(carried_count(check(simplify_loops, {last[0], last[2], last[3]})), 1);
}

TEST_P(SimplifyLoops, KeepsValuesThatChangePlaces) {
  const Dim steps = extent("steps", 3);
  LoopBuilder loop(builder_, builder_.dim_value(steps), {});
  const Val a = loop.carry(input({steps}));
  const Val b = loop.carry(input({steps}));
  EXPECT_EQ(carried_count(check(simplify_loops, {loop.finish({}, {b, a}, {}).carried[0]})), 2);
}

}  // namespace
}  // namespace castiron::test
