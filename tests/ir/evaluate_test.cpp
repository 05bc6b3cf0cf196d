// The reference evaluator against values worked out by hand, since everything else is tested against it.
#include "ir/evaluate.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/data.h"

namespace castiron::test {
namespace {

using testing::ElementsAre;

class Reference : public testing::Test {
 protected:
  Val floats(const std::vector<double>& values, std::vector<int64_t> shape) {
    return b_.constant(tensor_of_doubles(values, std::move(shape)));
  }
  Val ints(const std::vector<int64_t>& values, DType dtype = DType::kI64) {
    return b_.constant(tensor_of_ints(values, {std::ssize(values)}, dtype));
  }
  std::vector<double> value(Val x) { return to_doubles(b_.constant_of(x).value()); }

  Builder b_;
  const Val matrix_ = floats({1, 2, 3, 4, 5, 6}, {2, 3});
};

TEST_F(Reference, MovesElements) {
  EXPECT_THAT(value(swap_axes(matrix_, 0, 1)), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(value(slice(matrix_, 1, 2, 2, -2)), ElementsAre(3, 1, 6, 4));
  EXPECT_THAT(value(pad(matrix_, {0, 1}, {-1, -1}, scalar_like(matrix_, 9))), ElementsAre(9, 1, 2));
  EXPECT_THAT(value(concat({matrix_, floats({7, 8}, {2, 1})}, 1)), ElementsAre(1, 2, 3, 7, 4, 5, 6, 8));
  EXPECT_THAT(value(window(matrix_, {{1, 2, 1, 1}})), ElementsAre(1, 2, 2, 3, 4, 5, 5, 6));
}

TEST_F(Reference, GathersAndScatters) {
  EXPECT_THAT(value(gather(matrix_, {ints({-1, 0})}, 1)), ElementsAre(3, 1, 6, 4));
  EXPECT_THAT(value(gather(matrix_, {ints({1, 0}), ints({0, 2})}, 0)), ElementsAre(4, 3));
  EXPECT_THAT(value(scatter(matrix_, floats({10, 20, 30, 40}, {2, 2}), {ints({1, 1})}, 1, Fn::kAdd)),
              ElementsAre(1, 32, 3, 4, 75, 6));
  EXPECT_TRUE(is_refused([&] { value(gather(matrix_, {ints({3})}, 1)); }, {"index 3", "3 elements"}));
}

TEST_F(Reference, ReducesScansAndSorts) {
  EXPECT_THAT(value(reduce(Fn::kMul, matrix_, {1})), ElementsAre(6, 120));
  EXPECT_THAT(value(reduce(Fn::kMax, floats({}, {0, 1}), {0})), ElementsAre(-HUGE_VAL));
  EXPECT_THAT(value(scan(Fn::kAdd, matrix_, 0)), ElementsAre(1, 2, 3, 5, 7, 9));
  EXPECT_THAT(value(top_k(floats({2, 7, std::nan(""), 7}, {4}), 0, 3, true).second), ElementsAre(2, 1, 3));
}

TEST_F(Reference, MultipliesAndConvolves) {
  EXPECT_THAT(value(matmul(matrix_, floats({1, 0, -1}, {3}))), ElementsAre(-2, -2));
  const Val signal = reshape(matrix_, {1, 2, 3});
  EXPECT_THAT(value(conv(signal, floats({1, 10, 100, 1000}, {1, 2, 2}), {{2}, {1}, {1}, {0}})),
              ElementsAre(4010, 6532));
  EXPECT_THAT(value(conv(signal, floats({1, 10, 2, 20}, {2, 1, 2}), {{1}, {2}, {0}, {0}, 2})),
              ElementsAre(31, 128));
}

TEST_F(Reference, IntegersWrapAndNeverTrap) {
  EXPECT_THAT(value(ints({200}, DType::kU8) + ints({100}, DType::kU8)), ElementsAre(44));
  EXPECT_THAT(value(ints({-7, 7}) / ints({2, 0})), ElementsAre(-3, 0));
  EXPECT_THAT(value(cast(floats({-1.9, 1e30, std::nan("")}, {3}), DType::kI32)),
              ElementsAre(-1, INT32_MAX, 0));
}

TEST_F(Reference, HalvesRoundToNearestEven) {
  EXPECT_THAT(value(cast(floats({2049, 2051, 65520, 0x1.8p-24, -0x1p-26}, {5}), DType::kF16)),
              ElementsAre(2048, 2052, HUGE_VAL, 0x1p-23, 0));
  EXPECT_THAT(value(cast(floats({257, 259}, {2}), DType::kBF16)), ElementsAre(256, 260));
}

}  // namespace
}  // namespace castiron::test
