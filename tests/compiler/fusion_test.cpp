// Which kernels a graph becomes. Their results are checked as well.
#include <algorithm>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"

namespace castiron::test {
namespace {

void expect_kernels(Builder& builder, const std::string& kinds) {
  const Graph graph = builder.finish();
  const Plan plan = compile_graph(graph, options_for("cpu"));
  EXPECT_EQ(step_kinds(plan), kinds);
  EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph), random_feed(graph, {{"batch", 1}})}));
}

Val conv3x3(Val x, int64_t filters) {
  Builder& b = x.builder();
  return conv(x, random_weights(b, {filters, x.dim(1).value(), 3, 3}, 0.1),
              {{1, 1}, {1, 1}, {1, 1}, {1, 1}}) +
         random_weights(b, {filters, 1, 1});
}

Val channels_last_image(Builder& b) {
  return move_axis(b.input("x", {DType::kF32, {new_symbol(b, "batch"), 12, 10, 16}}), 3, 1);
}

TEST(Fusion, AResidualBlockIsItsConvolutions) {
  Builder b;
  const Val x = channels_last_image(b);
  const Val inner = conv3x3(x, 16);
  b.add_output("y", move_axis(maximum(conv3x3(inner * map(Fn::kSigmoid, inner), 16) + x, 0), 1, 3));
  expect_kernels(b, "conv conv");
}

TEST(Fusion, ChannelsFirstInputIsTransposedOnce) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "batch"), 16, 12, 10}});
  b.add_output("y", conv3x3(maximum(conv3x3(map(Fn::kTanh, x), 16), 0), 8));
  expect_kernels(b, "loop conv conv");
}

TEST(Fusion, ReadersOfAChannelsFirstInputShareItsTranspose) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "batch"), 16, 12, 10}});
  b.add_output("y", conv3x3(concat({conv3x3(x, 8), conv3x3(x, 16), conv3x3(x, 8)}, 1), 8));
  expect_kernels(b, "loop conv conv conv conv");
}

TEST(Fusion, ConvolutionsWriteIntoTheirConcat) {
  Builder b;
  const Val x = channels_last_image(b);
  b.add_output("y", conv3x3(concat({maximum(conv3x3(x, 8), 0), maximum(conv3x3(x, 24), 0)}, 1), 8));
  expect_kernels(b, "conv conv conv");
}

TEST(Fusion, AnEmbeddingWithItsNormAndSoftmaxIsOneKernel) {
  Builder b;
  const Val ids = b.input("ids", {DType::kI64, {new_symbol(b, "batch"), 50}});
  const Val sum = gather(random_weights(b, {9, 64}), {ids}, 0) + random_weights(b, {50, 64});
  b.add_output("y", softmax(normalize(sum, {{2}, 1e-5}) * random_weights(b, {64}), {2}));
  expect_kernels(b, "loop");
}

TEST(Fusion, AttentionReadsAndWritesItsProjectionsInPlace) {
  Builder b;
  const Dim batch = new_symbol(b, "batch");
  const Val x = b.input("x", {DType::kF32, {batch, 20, 32}});
  const auto project = [&] {
    return swap_axes(reshape(matmul(x, random_weights(b, {32, 32}, 0.2)), {batch, 20, 4, 8}), 1, 2);
  };
  const Val heads = attention(project(), project(), project(), {}, {0.35});
  b.add_output("y",
               matmul(reshape(swap_axes(heads, 1, 2), {batch, 20, 32}), random_weights(b, {32, 32})) + x);
  expect_kernels(b, "matmul attention matmul");
}

TEST(Fusion, AValueThatPoolingRereadsIsStored) {
  Builder b;
  const Val x = map(Fn::kExp, b.input("x", {DType::kF32, {new_symbol(b, "batch"), 4000}}));
  b.add_output(
      "y", reduce(Fn::kMax, window(pad(x, {0, 1}, {0, 1}, b.scalar(0, DType::kF32)), {{1, 3, 1, 1}}), {2}));
  expect_kernels(b, "loop loop");
}

TEST(Fusion, ANormStoresItsRoundedCopyToo) {
  Builder b;
  const Val y = normalize(b.input("x", {DType::kF32, {new_symbol(b, "batch"), 70, 64}}), {{2}, 1e-5});
  b.add_output("y", y);
  b.add_output("z", map(Fn::kTanh, y * 3));
  expect_kernels(b, "loop");
}

TEST(Fusion, ALongChainReusesTwoSlotsOfTheArena) {
  Builder b;
  Val x = b.input("x", {DType::kF32, {16, 64}});
  for (int layer = 0; layer < 20; ++layer) x = map(Fn::kTanh, matmul(x, random_weights(b, {64, 64}, 0.1)));
  b.add_output("y", x);
  EXPECT_EQ(summarize(compile_graph(b.finish(), options_for("cpu"))).variants[0].arena_bytes,
            2 * 16 * 64 * 4);
}

TEST(Fusion, HalfPrecisionStoresActivationsButNotStatisticsOrMasks) {
  Builder b;
  const Val x = matmul(b.input("x", {DType::kF32, {64, 64}}), random_weights(b, {64, 64}));
  const Val squares = x * x;
  const Val masked = x + b.input("mask", {DType::kF32, {64, 64}}) * -1e9;
  b.add_output("y", reduce(Fn::kAdd, squares, {0}) + reduce(Fn::kAdd, squares, {1}) +
                        reduce(Fn::kMax, masked, {0}) + reduce(Fn::kMax, masked, {1}));
  b.add_output("z", matmul(x, x));
  const GpuTactics fused(b.finish(), cuda::Architecture{90}.typical_device(), Precision::kFp16);
  // Only the converted input and x are narrow.
  EXPECT_EQ(std::ranges::count(fused.schedule.buffers, DType::kF16, &Buffer::dtype), 2);
}

}  // namespace
}  // namespace castiron::test
