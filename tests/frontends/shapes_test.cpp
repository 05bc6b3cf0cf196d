// Dynamic axes, and extents that must stay simple formulas.
#include <cmath>

#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/windows.h"
#include "frontends/model_file.h"
#include "ir/evaluate.h"

namespace castiron::test {
namespace {

using Shapes = ModelFile;

Dim input_extent(const Graph& graph, int input, int axis) {
  return graph.type(graph.inputs[input]).shape[axis];
}

TEST_F(Shapes, AxesOfOneNameShareASymbolIfTheModelRelatesThem) {
  input("a", {"batch", "?", "past"});
  input("b", {"batch", "?", "past"});
  output("a");
  const Graph unrelated = import();
  EXPECT_NE(input_extent(unrelated, 0, 0), input_extent(unrelated, 1, 0));
  set_integer(node("Concat", {"a", "b"}, {"y"}), "axis", 1);
  output("y");
  const Graph free = import();
  EXPECT_EQ(input_extent(free, 0, 0), input_extent(free, 1, 0));
  EXPECT_NE(input_extent(free, 0, 1), input_extent(free, 1, 1));
  EXPECT_EQ(input_extent(free, 0, 2).range().min, 0);
  options_.shapes = {{"b", {2, 1, 1}, {2, 4, 4}, {2, 8, 8}}};
  EXPECT_EQ(input_extent(import(), 0, 0), 2);
  options_.shapes.push_back({"a", {2, 1, 1}, {2, 4, 4}, {2, 8, 9}});
  const Graph ranged = import();
  EXPECT_NE(input_extent(ranged, 0, 2), input_extent(ranged, 1, 2));
}

TEST_F(Shapes, RangesMustFitTheModel) {
  input("x", {"n", "3"});
  output("x");
  options_.shapes = {{"image", {1, 3}, {1, 3}, {1, 3}}};
  EXPECT_TRUE(refuses({"'image'", "its inputs are 'x'"}));
  options_.shapes = {{"x", {1}, {1}, {1}}};
  EXPECT_TRUE(refuses({"'x'", "2 axes", "[n, 3]"}));
  options_.shapes = {{"x", {1, 4}, {1, 4}, {1, 4}}};
  EXPECT_TRUE(refuses({"1x4", "fixes axis 1"}));
  options_.shapes = {{"x", {2, 3}, {1, 3}, {4, 3}}};
  EXPECT_TRUE(refuses({"MIN <= OPT <= MAX"}));
  options_.shapes.clear();
  model_.mutable_graph()->mutable_inputs(0)->mutable_type()->mutable_tensor()->clear_shape();
  EXPECT_TRUE(refuses({"input 'x'", "options.shapes"}));
}

TEST_F(Shapes, TheImageOfAConvolutionIsNeverEmpty) {
  input("x", {"batch", "1", "length"});
  input("w", {"1", "1", "1"});
  node("Conv", {"x", "w"}, {"y"});
  output("y");
  const Graph graph = import();
  EXPECT_EQ(input_extent(graph, 0, 0).range().min, 0);
  EXPECT_EQ(input_extent(graph, 0, 2).range().min, 1);
}

TEST_F(Shapes, ArithmeticInFloatsStaysAFormula) {
  input("x", {"n"});
  floats("seven", {7});
  node("Shape", {"x"}, {"shape"});
  set_integer(node("Cast", {"shape"}, {"real"}), "to", 1);
  node("Div", {"real", "seven"}, {"quotient"});
  node("Ceil", {"quotient"}, {"whole"});
  set_integer(node("Cast", {"whole"}, {"size"}), "to", 7);
  node("ConstantOfShape", {"size"}, {"y"});
  output("y");
  const Graph graph = import();
  EXPECT_EQ(graph.type(graph.outputs[0].value).shape, Shape{ceil_div(input_extent(graph, 0, 0), 7)});
}

TEST(ScaledExtent, IsWhatFloat32Gives) {
  for (const float scale : {0.5F, 0.6F, 0.7F, 1.0F / 3, 0.9F, 1.1F, 2.3F, 1.2345F}) {
    Builder builder;
    const Dim extent = new_symbol(builder, "n");
    builder.input("x", {DType::kBool, {extent}});
    builder.add_output("y", builder.dim_value(scaled_extent(extent, builder.scalar(scale, DType::kF32))));
    const Graph graph = builder.finish();
    for (int n = 0; n < 1000; ++n) {
      ASSERT_EQ(to_ints(evaluate(graph, std::vector{Tensor(DType::kBool, {n})})[0])[0],
                std::floor(static_cast<float>(n) * scale))
          << n << " * " << scale;
    }
  }
}

TEST(SamePadding, GivesTheQuotientAndNeedsNoPadNode) {
  Builder builder;
  const Dim extent = new_symbol(builder, "n", 1);
  const Val x = builder.input("x", {DType::kF32, {1, 1, extent}});
  const Val y = convolve(x, random_weights(builder, {1, 1, 5}), {{{5, 2}}, Padding::kSameUpper}, 1);
  EXPECT_EQ(y.dim(2), ceil_div(extent, 2));
  EXPECT_EQ(y.operand(0), x);
}

}  // namespace
}  // namespace castiron::test
