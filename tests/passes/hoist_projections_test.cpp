#include <algorithm>

#include "frontends/lowerings/control_flow.h"
#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(HoistProjections);

int64_t count_matmuls(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, &Node::is<op::MatMul>);
}

TEST_P(HoistProjections, LeavesOnlyTheGemmOfTheState) {
  const Dim steps = extent("steps", 4);
  const Dim batch = extent("batch", 2);
  const Val x = input({steps, batch, 5});
  LoopBuilder loop(builder_, builder_.dim_value(steps), {});
  const Val apart = loop.carry(input({batch, 3}));
  const Val joined = loop.carry(input({batch, 3}));
  Builder& body = apart.builder();
  const Val row = gather(loop.body().capture(x), {loop.body().iteration()}, 0);
  const std::vector<Val> next{
      map(Fn::kTanh, matmul(row, random_weights(body, {5, 3})) + matmul(apart, random_weights(body, {3, 3}))),
      map(Fn::kTanh, matmul(concat({row, joined}, 1), random_weights(body, {8, 3})))};
  const Graph graph = check(optimized, loop.finish({}, next, {}).carried);
  EXPECT_EQ(count_matmuls(*find_node(graph, "loop").as<op::Loop>()->body), 2);
  EXPECT_GE(count_matmuls(graph), 1);
}

}  // namespace
}  // namespace castiron::test
