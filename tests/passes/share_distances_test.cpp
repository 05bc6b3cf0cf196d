#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(ShareDistances);

int rank_of_lookup(const Graph& graph) { return graph.type(find_node(graph, "gather").outputs[0]).rank(); }

Val buckets(Val distance) {
  return minimum(map(Fn::kAbs, distance), 3) + cast(less(distance, 0), DType::kI64) * 4;
}

TEST_P(ShareDistances, LooksUpEachDistanceOnce) {
  const Dim length = input({extent("length", 6)}).dim(0);
  const Val distance = iota(builder_, length, 1, 2) - iota(builder_, length, 0, 2);
  EXPECT_EQ(rank_of_lookup(check(share_distances, {gather(input({8, 3}), {buckets(distance)}, 0)})), 2);
}

TEST_P(ShareDistances, TakesQueriesThatFollowEarlierKeys) {
  const Dim past = input({extent("past", 4)}).dim(0);
  const Val distance = iota(builder_, 3, 0, 2) + builder_.dim_value(past) - iota(builder_, past + 3, 1, 2);
  EXPECT_EQ(rank_of_lookup(check(share_distances, {gather(input({8, 3}), {buckets(distance)}, 0)})), 2);
}

TEST_P(ShareDistances, LeavesWhatDependsOnAPosition) {
  const Dim length = input({extent("length", 6)}).dim(0);
  const Val keys = iota(builder_, length, 1, 2);
  const Val index = buckets(keys - iota(builder_, length, 0, 2) + keys);
  EXPECT_EQ(rank_of_lookup(check(share_distances, {gather(input({8, 3}), {index}, 0)})), 3);
}

}  // namespace
}  // namespace castiron::test
