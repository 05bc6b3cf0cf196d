#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(FoldAffine);

Val convolve(Val x, Val weights) { return conv(x, weights, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 2}); }

TEST_P(FoldAffine, FoldsABatchNormIntoAConv) {
  Val y = convolve(input({extent("b", 2), 4, 5, 5}), weights({6, 2, 3, 3}));
  for (const Fn fn : {Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kAdd}) y = map(fn, y, weights({6, 1, 1}));
  EXPECT_EQ(work_outline(check(fold_affine, {maximum(y / 2, 0)})), "conv add max");
}

TEST_P(FoldAffine, FollowsTheChannelsThroughViews) {
  const Dim b = extent("b", 2);
  const Val last = move_axis(convolve(input({b, 4, 6, 6}), weights({6, 2, 3, 3})), 1, 3) * weights({6});
  const Graph graph = check(fold_affine, {1 - reshape(last, {b, 36, 6})});
  EXPECT_EQ(outline(graph), "conv broadcast add transpose reshape");
}

TEST_P(FoldAffine, FoldsIntoAMatMul) {
  const Val product = matmul(input({extent("b", 2), 3, 5}), swap_axes(weights({4, 5}), 0, 1));
  const Val shifted = product + weights({4});
  EXPECT_EQ(work_outline(check(fold_affine, {shifted * weights({4})})), "matmul add");
}

TEST_P(FoldAffine, MergesMapsOfAnyValue) {
  const Val x = input({extent("b", 2), 3, 4});
  const Val centered = x / 255 - weights({3, 1});
  EXPECT_EQ(work_outline(check(fold_affine, {(centered * weights({3, 1}) + 1) * 2})), "mul add");
}

TEST_P(FoldAffine, NamesTheGemmFirst) {
  const auto from = [&](const char* name) {
    builder_.set_sources({std::make_shared<Source>(Source{"", name})});
  };
  from("dense");
  const Val product = matmul(input({extent("b", 2), 5}), weights({5, 4}));
  from("norm");
  const Graph graph = check(fold_affine, {product * 2});
  const Sources& sources = find_node(graph, "matmul").sources;
  ASSERT_EQ(sources.size(), 2);
  EXPECT_EQ(sources[0]->name + " " + sources[1]->name, "dense norm");
}

TEST_P(FoldAffine, KeepsScalesOfRowsAndOfSharedGemms) {
  const Val x = input({extent("b", 2), 4, 4});
  const Val shared = matmul(x, weights({4, 4}));
  const Val rows = matmul(x, weights({4, 4}));
  EXPECT_EQ(work_outline(check(fold_affine, {shared, shared * 2, rows * weights({4, 1})})),
            "matmul matmul mul mul");
}

TEST_P(FoldAffine, KeepsWhatRoundsOrWouldOverflow) {
  const Dim b = extent("b", 20);
  const Val x = input({b, 4});
  const Val small = input({b, 4}, random_tensor(DType::kF16, {20, 4}, 0, 1e-3));
  const Val large = builder_.constant(random_tensor(DType::kF16, {4, 4}, 0, 1000));
  const Graph graph = check(
      fold_affine, {x + 12582912 - 12582912, map(Fn::kFloor, x * 3 * 7), matmul(small, large) * 1000}, 0);
  EXPECT_EQ(work_outline(graph), "add sub mul mul floor matmul mul");
}

}  // namespace
}  // namespace castiron::test
