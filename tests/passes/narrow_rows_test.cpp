#include <algorithm>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "passes/harness.h"
#include "passes/pipeline.h"
#include "support/random_graph.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(NarrowRows);

Shape shape_of(const Graph& graph, std::string_view word) {
  return graph.type(find_node(graph, word).outputs[0]).shape;
}

TEST_P(NarrowRows, FollowsTheFirstTokenToItsQuery) {
  const Dim b = extent("b", 2);
  const Dim n = extent("n", 6);
  const Val x = input({b, n, 8});
  const Val heads = swap_axes(reshape(x, {b, n, 2, 4}), 1, 2);
  const Val mixed = attention(heads, heads, heads, input({b, 1, n, n}), {0.5});
  const Val sum = matmul(reshape(swap_axes(mixed, 1, 2), {b, n, 8}), weights({8, 8})) + x;
  const Val y = sum + matmul(map(Fn::kTanh, normalize(sum, {{2}, 1e-5})), weights({8, 8}));
  const Graph graph = check(narrow_rows, {slice(y, 1, 0, 1)});
  EXPECT_EQ(work_outline(graph), "attention matmul add normalize tanh matmul add");
  EXPECT_EQ(shape_of(graph, "attention"), (Shape{b, 2, 1, 4}));
}

TEST_P(NarrowRows, FollowsTheLastTokenThroughAGateAndAMean) {
  const Dim n = extent("n", 6);
  const Val both = matmul(input({n, 4}), weights({4, 6}));
  const Val gated = slice(both, 1, 0, 3) * slice(both, 1, 3, 3);
  const Graph graph = check(narrow_rows, {slice(gated - mean(gated, {1}), 0, n - 1, 1)});
  EXPECT_EQ(shape_of(graph, "matmul"), (Shape{1, 6}));
}

TEST_P(NarrowRows, TakesBothOperandsOfABatch) {
  const Dim n = extent("n", 3);
  const Graph graph = check(narrow_rows, {slice(matmul(input({5, n, 4}), input({5, 4, 2})), 0, 1, 2)});
  EXPECT_EQ(shape_of(graph, "matmul"), (Shape{2, n, 2}));
}

TEST_P(NarrowRows, LeavesWhatOtherRowsNeed) {
  const Dim k = extent("k", 3);
  const Val x = input({6, k});
  const Val w = input({k, 6});
  const auto first = [](Val y) { return slice(y, 0, 0, 1); };
  const Val shared = matmul(x, w);
  const Val returned = matmul(x, w);
  const Val squared = matmul(x, w);
  const Graph graph =
      check(narrow_rows, {first(shared), slice(shared, 0, 1, 1), first(returned), returned,
                          first(softmax(matmul(x, w), {0})), first(normalize(matmul(x, w), {{0, 1}, 1e-5})),
                          first(scan(Fn::kAdd, matmul(x, w), 0)), first(reshape(matmul(x, w), {4, 9})),
                          first(swap_axes(matmul(x, w), 0, 1)), slice(matmul(x, w), 0, 0, 2, 2),
                          first(matmul(squared, squared))});
  const auto is_narrow_gemm = [&](const Node& node) {
    return node.is<op::MatMul>() && graph.type(node.outputs[0]).shape != Shape{6, 6};
  };
  EXPECT_EQ(std::ranges::count_if(graph.nodes, is_narrow_gemm), 1) << "only the square's first row";
}

TEST_P(NarrowRows, LeavesLoopsThatFollowNoGemm) {
  const Val x = map(Fn::kTanh, input({extent("n", 6), 4}));
  EXPECT_EQ(outline(check(narrow_rows, {slice(matmul(x, weights({4, 2})), 0, 0, 1)})), "tanh slice matmul");
}

TEST_P(NarrowRows, ChecksTheExtentBeforeItTakesARow) {
  const Dim n = extent("n", 6);
  const Val y = matmul(input({n, 4}), weights({4, 2}));
  builder_.require(is_less(2, n), "there is no third row");
  const Graph graph = check(narrow_rows, {slice(y, 0, 2, 1)});
  EXPECT_EQ(outline(graph), "slice matmul");
  const auto first = std::ranges::find_if(graph.nodes, &Node::is<op::Require, op::Slice>);
  EXPECT_EQ(first->is<op::Require>(), GetParam());
}

TEST_P(NarrowRows, LeavesARowThatIsChosenLater) {
  const Val y = matmul(input({extent("b", 2), 6, 4}), weights({4, 2}));
  const Val position = input({1}, tensor_of_ints(std::vector<int64_t>{2}, {1}));
  const Dim start = builder_.read_dims(position, {.max = 5})[0];
  EXPECT_EQ(shape_of(check(narrow_rows, {slice(y, 1, start, 1)}), "matmul")[1], 6);
}

// The last position of one axis of the graph's first output, or nothing if there may be none.
std::optional<Graph> last_row_of(const Graph& graph, int axis) {
  Builder builder(graph.symbols);
  std::vector<Val> inputs;
  for (const ValueId input : graph.inputs) inputs.push_back(builder.input("", graph.type(input)));
  const Val y = inline_graph(builder, graph, inputs)[0];
  if (axis >= y.rank() || y.dim(axis).range().min < 1) return std::nullopt;
  builder.add_output("y", slice(y, axis, y.dim(axis) - 1, 1));
  return builder.finish();
}

TEST(Trim, KeepsARowOfRandomGraphs) {
  int narrowed = 0;
  for (unsigned seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    const RandomGraph sample = random_graph(seed);
    const std::optional<Graph> graph = last_row_of(sample.graph, static_cast<int>(seed % 2));
    if (!graph || !narrow_rows(*graph)) continue;
    ++narrowed;
    for (const Graph& result : {trim(*graph), trim(optimize(*graph))}) {
      for (const std::vector<Tensor>& feed : sample.feeds)
        EXPECT_TRUE(is_close(evaluate(result, feed)[0], evaluate(*graph, feed)[0], kRandomGraphTolerance))
            << "seed " << seed;
    }
  }
  EXPECT_GT(narrowed, 100);
}

}  // namespace
}  // namespace castiron::test
