#include <cmath>

#include "ir/evaluate.h"
#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(Simplify);

TEST_P(Simplify, CancelsViews) {
  const Dim n = extent("n", 3);
  const Val x = input({n, 4, 6});
  const Val turned = transpose(reshape(x, {n, 2, 2, 6}), {3, 1, 2, 0});
  EXPECT_EQ(outline(check(simplify, {swap_axes(reshape(turned, {6, 4, n}), 0, 2)})), "");
}

TEST_P(Simplify, FindsOneTransposeInPyTorchsKeys) {
  const Dim b = extent("b", 2);
  const Dim s = extent("s", 5);
  const Val k = swap_axes(input({b, s, 3, 4}), 1, 2);
  const Graph graph = check(simplify, {reshape(swap_axes(reshape(k, {b * 3, s, 4}), 1, 2), {b, 3, 4, s})});
  EXPECT_EQ(outline(graph), "transpose");
}

TEST_P(Simplify, ShortensAPackedProjection) {
  const Dim b = extent("b", 2);
  const Val parts = squeeze(swap_axes(reshape(input({5, b, 36}), {1, 5, b, 3, 12}), 0, 3), 3);
  const Val k = gather(parts, {builder_.scalar(1, DType::kI64)}, 0);
  const Val heads = reshape(swap_axes(reshape(k, {5, b * 3, 4}), 0, 1), {b, 3, 5, 4});
  EXPECT_EQ(outline(check(simplify, {heads})), "reshape slice transpose");
}

TEST_P(Simplify, ComposesSlicesWithSteps) {
  const Val x = input({extent("n", 2), 20});
  EXPECT_EQ(outline(check(simplify, {slice(slice(x, 1, 18, 9, -2), 1, 7, 3, -3)})), "slice");
}

TEST_P(Simplify, KeepsViewsThatDoNotCompose) {
  const Dim n = extent("n", 2);
  const Val x = swap_axes(input({n, 2, 3}), 1, 2);
  EXPECT_EQ(outline(check(simplify, {swap_axes(reshape(x, {n, 2, 3}), 1, 2)})),
            "transpose reshape transpose");
}

TEST_P(Simplify, SlicesThePartOfAConcat) {
  const Dim n = extent("n", 2);
  const Val joined = concat({input({n, 3}), input({n, 4})}, 1);
  EXPECT_EQ(outline(check(simplify, {slice(joined, 1, 3, 4), slice(joined, 1, 2, 2, -1)})), "slice");
}

TEST_P(Simplify, MakesViewsOfEvenGathers) {
  const Dim n = extent("n", 4);
  input({n});
  const Val table = input({9, 7});
  const Val falling = builder_.constant(tensor_of_ints(std::vector<int64_t>{-1, -3, -5}, {3}));
  const Graph graph =
      check(simplify, {gather(table, {iota(builder_, n) * 2 + 1}, 0), gather(table, {falling}, 1),
                       gather(table, {iota(builder_, n), iota(builder_, 3, 0, 2)}, 0)});
  EXPECT_EQ(work_outline(graph), "");
}

TEST_P(Simplify, KeepsOtherGathers) {
  const Dim n = extent("n", 3);
  input({n});
  const Val x = input({5, 5});
  const Val uneven = builder_.constant(tensor_of_ints(std::vector<int64_t>{0, 1, 3}, {3}));
  const Val counting = iota(builder_, n);
  const Graph graph = check(
      simplify, {gather(x, {uneven}, 0), gather(x, {counting, counting}, 0), gather(x, {counting - 1}, 0)});
  EXPECT_EQ(count_nodes<op::Gather>(graph), 3);
}

TEST_P(Simplify, StillRefusesIndicesOutOfRange) {
  const Dim n = extent("n", 6);
  input({n});
  builder_.add_output("y", gather(weights({4, 2}), {iota(builder_, n)}, 0));
  const Graph graph = simplify(builder_.finish()).value();
  const std::vector feed{random_tensor(DType::kF32, {6}, 0)};
  EXPECT_TRUE(is_refused([&] { evaluate(graph, feed); }, {"out of range", "4 elements"}));
}

TEST_P(Simplify, ComputesAMaskBeforeItIsBroadcast) {
  const Dim b = extent("b", 2);
  const Dim s = extent("s", 5);
  const Val wide = broadcast_to(reshape(input({b, s}, DType::kI64), {b, 1, 1, s}), {b, 3, s, s});
  const Graph graph = check(simplify, {scan(Fn::kAdd, (1 - cast(wide, DType::kF32)) * -100, 3)});
  EXPECT_EQ(graph.type(find_node(graph, "scan").outputs[0]).shape, (Shape{b, 1, 1, s}));
}

TEST_P(Simplify, SinksBroadcastsThatOnlyTheRunDecides) {
  const Dim a = extent("a", 1);
  const Dim b = extent("b", 4);
  const Val x = broadcast_to(input({a, 1}), {b, 3});
  const Graph graph = check(simplify, {map(Fn::kExp, x) + broadcast_to(input({b, 1}), {b, 3})});
  EXPECT_EQ(graph.type(find_node(graph, "exp").outputs[0]).shape, (Shape{a, 1}));
  EXPECT_EQ(graph.type(find_node(graph, "add").outputs[0]).shape, (Shape{b, 1}));
}

TEST_P(Simplify, DropsIdentities) {
  const Dim n = extent("n", 4);
  const Val x = input({n});
  const Val always = less_equal(0, iota(builder_, n)) | input({n}, DType::kBool);
  const Val y = maximum(-(-((x * 1 + 0) / 1 - 0)), -HUGE_VAL);
  EXPECT_EQ(outline(check(simplify, {select(~always, x * 2, cast(cast(y, DType::kF64), DType::kF32))})), "");
}

TEST_P(Simplify, CheapensPowersAndDivisions) {
  const Val x = map(Fn::kAbs, input({extent("n", 4)}));
  const auto power = [&](double exponent) { return map(Fn::kPow, x, scalar_like(x, exponent)); };
  const Graph graph = check(simplify, {power(2), power(3), power(0.5), 1 / map(Fn::kSqrt, x), x / 3});
  EXPECT_EQ(work_outline(graph), "abs mul mul mul sqrt rsqrt mul");
}

TEST_P(Simplify, KeepsTheHalfPowersOfMinusInfinityAndMinusZero) {
  const std::vector<double> values{-HUGE_VAL, -0.0, 4, -4};
  const Val x = input({extent("n", 4)}, tensor_of_doubles(values, {4}));
  const auto power = [&](double exponent) { return map(Fn::kPow, x, scalar_like(x, exponent)); };
  EXPECT_EQ(outline(check(simplify, {power(0.5), power(-0.5)}, 0)).find("pow"), std::string::npos);
}

TEST_P(Simplify, TakesAPlainRootOfAVariance) {
  const Val x = input({2, extent("n", 4)});
  const Val variance = mean(map(Fn::kPow, x, scalar_like(x, 2)), {1}) + 1e-5;
  const Graph graph = check(optimized, {x * map(Fn::kPow, variance, scalar_like(x, -0.5))});
  EXPECT_EQ(work_outline(graph), "normalize");
}

TEST_P(Simplify, KeepsWhatWouldChangeAResult) {
  const std::vector<double> values{41, HUGE_VAL, 1.0001, -3};
  const Val x = input({extent("n", 4)}, tensor_of_doubles(values, {4}));
  const Val half = cast(x, DType::kF16);
  const Val bytes = cast(cast(x, DType::kI8), DType::kU16);
  const Graph graph =
      check(simplify,
            {x * 0, map(Fn::kFloor, x / 41), cast(half, DType::kF32), half / 3, cast(bytes, DType::kI32)}, 0);
  EXPECT_EQ(work_outline(graph), "cast cast cast mul div floor cast div cast");
}

}  // namespace
}  // namespace castiron::test
