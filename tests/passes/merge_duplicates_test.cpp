#include "passes/harness.h"

namespace castiron::test {
namespace {

CASTIRON_PASS_SUITE(MergeDuplicates);

TEST_P(MergeDuplicates, MergesEqualExpressions) {
  const Val x = input({extent("n", 3), 4});
  const Graph graph = check(merge_duplicates, {normalize(x * 2, {{1}, 0.1}), normalize(2 * x, {{1}, 0.1})});
  EXPECT_EQ(work_outline(graph), "mul normalize");
  EXPECT_EQ(count_nodes<op::Constant>(graph), 1);
}

TEST_P(MergeDuplicates, TellsAttributesAndOrderApart) {
  const Dim n = extent("n", 3);
  const Val x = input({n, 4, 4});
  const Val y = input({n, 4, 4});
  const Val zero = scalar_like(x, 0);
  const Graph graph =
      check(merge_duplicates,
            {x - y, y - x, slice(x, 1, 0, 2), slice(x, 1, 1, 2), scan(Fn::kAdd, x, 1), scan(Fn::kAdd, x, 2),
             pad(x, {0, 1, 0}, {0, 0, 0}, zero), pad(x, {0, 0, 0}, {0, 1, 0}, zero), normalize(x, {{1}, 0.1}),
             normalize(x, {{1}, 0.2})});
  EXPECT_EQ(outline(graph), "sub sub slice slice scan scan pad pad normalize normalize");
}

TEST_P(MergeDuplicates, TellsSymbolsOfOneNameApart) {
  const Dim a = extent("n", 3);
  const Dim b = extent("n", 4);
  input({a, b});
  EXPECT_EQ(outline(check(merge_duplicates, {iota(builder_, a), iota(builder_, b), iota(builder_, a)})),
            "iota iota");
}

}  // namespace
}  // namespace castiron::test
