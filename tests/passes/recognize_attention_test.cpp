#include <cmath>

#include "passes/harness.h"
#include "passes/match.h"

namespace castiron::test {
namespace {

class RecognizeAttention : public PassTest {
 protected:
  Val heads(DType dtype = DType::kF32) { return input({batch_, 3, length_, 4}, dtype); }
  Val scores(DType dtype = DType::kF32) {
    const Val q = heads(dtype);
    return matmul(q, swap_axes(heads(dtype), 2, 3));
  }
  Val attend(Val scores) { return matmul(softmax(scores, {3}), heads(scores.dtype())); }

  /// Keeps three keys of the first sequence, and none of the second.
  Val padding_mask() {
    const std::vector<int64_t> kept{1, 1, 0, 1, 0, 0, 0, 0, 0, 0};
    return input({batch_, 1, 1, length_}, tensor_of_ints(kept, {2, 1, 1, 5}, DType::kBool));
  }

  Dim batch_ = extent("batch", 2);
  Dim length_ = extent("length", 5);
};
INSTANTIATE_TEST_SUITE_P(, RecognizeAttention, testing::Bool(), kind_of_extents);

const op::Attention& attention_of(const Graph& graph) {
  return std::get<op::Attention>(find_node(graph, "attention").as<op::Composite>()->kind);
}

Shape stored_bias_shape(const Graph& graph) {
  return skip_broadcasts({graph, find_node(graph, "attention").inputs.at(3)}).shape();
}

TEST_P(RecognizeAttention, GathersScalesFromEverywhere) {
  const Val q = swap_axes(input({batch_, length_, 3, 4}) * 0.5, 1, 2);
  const Val k = swap_axes(heads(), 2, 3) * 0.25;
  const Graph graph = check(optimized, {attend(matmul(q, k) / 2)});
  EXPECT_EQ(outline(graph), "transpose attention");
  EXPECT_EQ(attention_of(graph).scale, 0.0625);
}

TEST_P(RecognizeAttention, SumsMasksAtTheirSmallestShape) {
  const Val masked = input({batch_, 1, 1, length_}) + scores();
  const Graph graph = check(optimized, {attend(masked * 0.5 - input({length_, length_}))});
  EXPECT_EQ(count_nodes<op::MatMul>(graph), 0);
  EXPECT_EQ(stored_bias_shape(graph), (Shape{batch_, 1, length_, length_}));
}

TEST_P(RecognizeAttention, GivesFilledRowsEqualWeights) {
  std::vector<Val> outputs;
  for (const double fill : {-1e4, -1e9, -3.4e38, -HUGE_VAL}) {
    const Val x = scores() * 8;
    outputs.push_back(attend(select(padding_mask(), x, scalar_like(x, fill))));
  }
  const Graph graph = check(optimized, outputs);
  EXPECT_EQ(count_nodes<op::Composite>(graph), 4);
  EXPECT_EQ(stored_bias_shape(graph), (Shape{batch_, 1, 1, length_}));
}

TEST_P(RecognizeAttention, LetsAFillHideAKeyThatIsNotANumber) {
  Tensor keys = random_tensor(DType::kF32, {2, 3, 5, 4}, 9);
  keys.values<float>()[2 * 4] = std::nanf("");
  const Val x = matmul(heads(), swap_axes(input({batch_, 3, length_, 4}, keys), 2, 3));
  const Val y = attend(select(padding_mask(), x, scalar_like(x, -1e9)) * 0.5);
  EXPECT_EQ(attention_of(check(optimized, {y})).fill_limit, -1e9 / 4);
}

TEST_P(RecognizeAttention, GivesThemEqualWeightsInFloat16) {
  const Val x = scores(DType::kF16);
  const Graph graph = check(optimized, {attend(select(~padding_mask(), scalar_like(x, -65504), x))}, 5e-3);
  EXPECT_EQ(graph.type(find_node(graph, "attention").outputs[0]).dtype, DType::kF16);
}

TEST_P(RecognizeAttention, KeepsAFillThatIsNarrowedLater) {
  const Val x = scores();
  const Val y = attend(cast(select(padding_mask(), x, scalar_like(x, -1e4)), DType::kF16));
  EXPECT_EQ(count_nodes<op::Composite>(check(optimized, {y})), 0);
}

TEST_P(RecognizeAttention, JoinsACausalFillWithAnAdditiveMask) {
  const Val x = scores();
  const Val lowest = scalar_like(x, -3.4e38);
  const Val causal = less_equal(iota(builder_, length_), iota(builder_, length_, 0, 2));
  const Val y = attend(select(causal, x, lowest) + select(padding_mask(), scalar_like(x, 0), lowest));
  EXPECT_EQ(count_nodes<op::MatMul>(check(optimized, {y})), 0);
}

TEST_P(RecognizeAttention, FindsTheGuardAgainstNan) {
  const Val x = scores();
  const Val weights = softmax(x + select(padding_mask(), scalar_like(x, 0), scalar_like(x, -HUGE_VAL)), {3});
  const Val guarded = select(map(Fn::kIsNan, weights), scalar_like(x, 0), weights);
  EXPECT_TRUE(attention_of(check(optimized, {matmul(guarded, heads())})).zero_if_masked);
}

TEST_P(RecognizeAttention, PartsMergedHeadsAgain) {
  const auto merged = [&] {
    return reshape(swap_axes(input({batch_, length_, 3, 4}), 1, 2), {batch_ * 3, length_, 4});
  };
  const Val q = merged();
  const Val x = reshape(matmul(q, swap_axes(merged(), 1, 2)), {batch_, 3, length_, length_});
  const Val weights =
      softmax(reshape(x + input({batch_, 1, 1, length_}), {batch_ * 3, length_, length_}), {2});
  const Graph graph = check(optimized, {matmul(weights, merged())});
  EXPECT_EQ(work_outline(graph), "attention");
  EXPECT_EQ(stored_bias_shape(graph), (Shape{batch_, 1, 1, length_}));
}

TEST_P(RecognizeAttention, TakesOtherRanksAndSharedKeys) {
  const auto attend_to = [&](const Shape& queries, const Shape& keys) {
    const Val k = input(keys);
    return matmul(
        softmax(matmul(input(queries), swap_axes(k, -1, -2)), {static_cast<int>(queries.size()) - 1}), k);
  };
  const Graph graph =
      check(optimized, {attend_to({length_, 4}, {7, 4}), attend_to({batch_, length_, 4}, {7, 4}),
                        attend_to({batch_, 2, 3, length_, 4}, {batch_, 2, 1, 7, 4})});
  EXPECT_EQ(work_outline(graph), "attention attention attention");
}

TEST_P(RecognizeAttention, TakesAMaskWhoseExtentsAreOtherSymbols) {
  const Val mask = input({extent("other_batch", 1), 1, 1, extent("other_length", 5)});
  EXPECT_EQ(work_outline(check(optimized, {attend(scores() * 0.5 + mask)})), "attention");
}

TEST_P(RecognizeAttention, TakesValuesOfALargerBatch) {
  const Val q = input({extent("other_batch", 1), 1, length_, 4});
  const Val y = attend(matmul(q, swap_axes(q, 2, 3)) + input({length_}));
  EXPECT_EQ(work_outline(check(optimized, {y})), "attention");
}

TEST_P(RecognizeAttention, StaysInFloat16AcrossCasts) {
  const Val q = cast(heads(DType::kF16), DType::kF32);
  const Val x = matmul(q, swap_axes(cast(heads(DType::kF16), DType::kF32), 2, 3)) * 0.5;
  const Val first = matmul(cast(softmax(x, {3}), DType::kF16), heads(DType::kF16));
  const Val second = attend(scores(DType::kF16) / 3 + input({length_}, DType::kF16));
  EXPECT_EQ(work_outline(check(optimized, {first, second}, 5e-3)), "attention attention");
}

TEST_P(RecognizeAttention, KeepsLookalikes) {
  const Val shown = softmax(scores(), {3});
  const Val mild = scores();
  const Val competing = scores() + input({length_}) * 1e5;
  const Graph graph =
      check(optimized, {shown, matmul(shown, heads()), matmul(softmax(scores(), {2}), heads()),
                        attend(select(padding_mask(), mild, scalar_like(mild, -2))),
                        attend(select(padding_mask(), competing, scalar_like(mild, -1e4)))});
  EXPECT_EQ(count_nodes<op::Composite>(graph), 0);
}

}  // namespace
}  // namespace castiron::test
