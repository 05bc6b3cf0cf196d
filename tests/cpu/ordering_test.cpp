// Scan, TopK, Scatter and Nms.
#include <cmath>

#include "cpu/harness.h"

namespace castiron::test {
namespace {

class CpuOrdering : public testing::TestWithParam<DType> {};

INSTANTIATE_TEST_SUITE_P(, CpuOrdering,
                         testing::Values(DType::kI8, DType::kU16, DType::kI64, DType::kU64, DType::kF16,
                                         DType::kF32, DType::kF64),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(CpuOrdering, Scan) {
  for (const Fn fn : {Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax}) {
    for (const int axis : {0, 1})
      expect_right([&](Builder& b) { return scan(fn, input(b, {9, 150}, GetParam()), axis); });
  }
}

TEST_P(CpuOrdering, TopK) {
  for (const bool largest : {false, true}) {
    for (const int64_t k : {0, 2, 100, 300}) {
      Builder b;
      const auto [values, indices] = top_k(input(b, {4, 300}, GetParam()), 1, k, largest);
      b.add_output("values", values);
      b.add_output("indices", indices);
      std::vector<double> x = to_doubles(random_tensor(GetParam(), {4, 300}, 1, 50));
      x[0] = 0;
      x[1] = -0.0;
      x[7] = x[9] = std::nan("");
      expect_right(b.finish(), {tensor_of_doubles(x, {4, 300}, GetParam())}, 0);
    }
  }
}

TEST_P(CpuOrdering, Scatter) {
  for (const std::optional<Fn> combine :
       {std::optional<Fn>(), {Fn::kAdd}, {Fn::kMul}, {Fn::kMin}, {Fn::kMax}}) {
    expect_right([&](Builder& b) {
      const Val data = input(b, {2, 5, 8, 3}, GetParam());
      const Val updates = input(b, {2, 7, 3}, GetParam());
      return scatter(data, updates, {input(b, {7}, DType::kI64) - 2, iota(b, 7)}, 1, combine);
    });
  }
}

TEST(CpuScatter, ReportsAnIndexOutOfRange) {
  const Graph graph = graph_of([](Builder& b) {
    const Val data = input(b, {4});
    return scatter(data, data, {iota(b, 4) + 1}, 0);
  });
  EXPECT_EQ(run_on_cpu(graph, random_feeds(graph)).failures.size(), 1U);
}

TEST(CpuNms, KeepsWhatTheReferenceKeeps) {
  expect_right([](Builder& b) {
    const Val boxes = input(b, {2, 60, 4});
    const Val scores = input(b, {2, 3, 60});
    return b.add(op::Nms{},
                 {boxes, top_k(scores, 2, 60, true).second, less(scores, 1), b.scalar(0.2, DType::kF32)});
  });
}

}  // namespace
}  // namespace castiron::test
