#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(FoldPads);

Val convolve(Val x, Val weights) { return conv(x, weights, {{2, 1}, {1, 1}, {1, 0}, {1, 1}}); }

TEST_P(FoldPads, FoldsZerosAroundAnImage) {
  const Val x = input({2, 3, extent("h", 6), 5});
  const Val padded = pad(x, {0, 0, 1, 2}, {0, 0, 0, 1}, scalar_like(x, 0));
  EXPECT_EQ(outline(check(fold_pads, {convolve(padded, weights({2, 3, 3, 3}))})), "conv");
}

TEST_P(FoldPads, FoldsThemAcrossATranspose) {
  const Val x = input({2, extent("h", 6), 5, 3});
  const Val padded = move_axis(pad(x, {0, 1, 2, 0}, {0, 0, 1, 0}, scalar_like(x, 0)), 3, 1);
  EXPECT_EQ(outline(check(fold_pads, {convolve(padded, weights({2, 3, 3, 3}))})), "transpose conv");
}

TEST_P(FoldPads, KeepsOtherFillsCropsAndPaddedChannels) {
  const Val x = input({2, 3, extent("h", 6), 5});
  const Val zero = scalar_like(x, 0);
  const Shape none(4, 0);
  const Graph graph =
      check(fold_pads, {convolve(pad(x, {0, 0, 1, 1}, none, scalar_like(x, 1.5)), weights({2, 3, 3, 3})),
                        convolve(pad(x, {0, 0, -1, 1}, none, zero), weights({2, 3, 3, 3})),
                        convolve(pad(x, {0, 1, 1, 1}, none, zero), weights({2, 4, 3, 3}))});
  EXPECT_EQ(count_nodes<op::Pad>(graph), 3);
}

}  // namespace
}  // namespace castiron::test
