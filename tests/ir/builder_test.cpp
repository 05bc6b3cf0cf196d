#include "ir/builder.h"

#include "ir/evaluate.h"
#include "ir/infer.h"
#include "ir/print.h"
#include "support/data.h"

namespace castiron::test {
namespace {

TEST(Builder, ShapeArithmeticBecomesFormulas) {
  Builder b;
  const Dim n = new_symbol(b, "n");
  const Val shape = b.dim_values({n, 12, 64});
  const Val last = gather(shape, {b.dim_values({-1})}, 0);
  const Val target = concat(
      {slice(shape, 0, 0, 1) * slice(shape, 0, 1, 1), select(equal(last, -1), scalar_like(last, 1), last)},
      0);
  EXPECT_EQ(b.read_dims(target, {.name = "extents"}), (Shape{n * 12, 64}));
  EXPECT_EQ(count_nodes<op::ReadSizes>(b.graph()), 0);
}

TEST(Builder, OnlyUnknownSizesAreRead) {
  Builder b;
  const Shape dims =
      b.read_dims(concat({b.dim_values({3}), b.input("k", {DType::kI64, {1}})}, 0), {.name = "extents"});
  EXPECT_EQ(dims[0], Dim(3));
  b.add_output("y", iota(b, dims[1]));
  const Graph graph = b.finish();
  EXPECT_EQ(evaluate(graph, std::vector{tensor_of_ints(std::vector<int64_t>{5}, {1})})[0].size(), 5);
  EXPECT_TRUE(is_refused([&] { evaluate(graph, std::vector{tensor_of_ints(std::vector<int64_t>{-2}, {1})}); },
                         {"-2", "extents"}));
}

TEST(Builder, RefusesOperandsThatCannotFit) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {2, 3}});
  EXPECT_TRUE(is_refused([&] { x + b.input("y", {DType::kF32, {4}}); }, {"[2, 3]", "[4]"}));
  EXPECT_TRUE(is_refused([&] { x + cast(x, DType::kI32); }, {"float32", "int32"}));
  EXPECT_TRUE(is_refused([&] { reshape(x, {7}); }, {"[2, 3]", "[7]"}));
  EXPECT_TRUE(is_refused([&] { matmul(x, x); }, {"cannot multiply"}));
}

TEST(Builder, DropsDeadNodesAndPrints) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "n"), 3}});
  map(Fn::kExp, x);
  b.add_output("y", reduce(Fn::kMax, x, {1}));
  EXPECT_EQ(to_string(b.finish()),
            "%0: float32[n, 3] = input 'x'\n%1: float32[n, 1] = reduce max axes=[1] (%0)\nreturn %1\n");
}

TEST(Verifier, FindsAStaleType) {
  Builder b;
  b.add_output("y", -b.input("x", {DType::kF32, {2}}));
  Graph graph = b.finish();
  verify(graph, "building");
  graph.values[1].type.shape = {3};
  EXPECT_THROW(verify(graph, "editing"), Error);
}

}  // namespace
}  // namespace castiron::test
