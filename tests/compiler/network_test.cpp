#include "castiron/network.h"

#include <cmath>

#include "compiler/harness.h"

namespace castiron::test {
namespace {

using Value = Network::Value;
using Integers = std::vector<int64_t>;

Tensor floats(const std::vector<double>& values, Integers shape, DType dtype = DType::kF32) {
  return tensor_of_doubles(values, std::move(shape), dtype);
}

/// A network of one input, whose values are checked against the ones expected.
class Checked : public Network {
 public:
  explicit Checked(Tensor feed, const std::vector<Extent>& shape)
      : x(input("x", feed.dtype(), shape)), feed_(std::move(feed)) {}

  void expect(Value value, const std::vector<double>& values, Integers shape, DType dtype = DType::kF32) {
    mark_output(std::to_string(expected_.size()), value);
    expected_.push_back(floats(values, std::move(shape), dtype));
  }

  void check(const CompileOptions& options) const {
    const auto results = Context(Engine(build(options))).run({{"x", feed_}});
    for (size_t i = 0; i < expected_.size(); ++i)
      EXPECT_TRUE(is_close(results.at(std::to_string(i)), expected_[i], 1e-4)) << "output " << i;
  }

  Value x;

 private:
  Tensor feed_;
  std::vector<Tensor> expected_;
};

CASTIRON_TEST_ON_EACH_DEVICE(NetworkLayers);

TEST_P(NetworkLayers, Unary) {
  using enum Network::Unary;
  Checked net(floats({2.5, -0.75}, {2}), {"n"});
  const Value positive = net.unary("", kAbs, net.x);
  const auto expect = [&](Network::Unary function, double (*reference)(double)) {
    net.expect(net.unary("", function, net.x), {reference(2.5), reference(-0.75)}, {2});
  };
  expect(kNegate, [](double x) { return -x; });
  expect(kSign, [](double x) { return std::copysign(1.0, x); });
  expect(kFloor, std::floor);
  expect(kCeil, std::ceil);
  expect(kRound, std::nearbyint);
  expect(kExp, std::exp);
  expect(kSin, std::sin);
  expect(kCos, std::cos);
  expect(kAtan, std::atan);
  expect(kTanh, std::tanh);
  expect(kErf, std::erf);
  expect(kRelu, [](double x) { return std::max(x, 0.0); });
  expect(kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
  expect(kSilu, [](double x) { return x / (1 + std::exp(-x)); });
  expect(kSoftplus, [](double x) { return std::log1p(std::exp(x)); });
  expect(kGelu, [](double x) { return x / 2 * (1 + std::erf(x / std::sqrt(2))); });
  expect(kGeluTanh,
         [](double x) { return x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))); });
  net.expect(net.unary("", kLog, positive), {std::log(2.5), std::log(0.75)}, {2});
  net.expect(net.unary("", kSqrt, positive), {std::sqrt(2.5), std::sqrt(0.75)}, {2});
  net.expect(net.unary("", kRsqrt, positive), {1 / std::sqrt(2.5), 1 / std::sqrt(0.75)}, {2});
  net.expect(net.unary("", kNot, net.cast("", net.x, DType::kI32)), {-3, -1}, {2}, DType::kI32);
  net.check(options());
}

TEST_P(NetworkLayers, Binary) {
  using enum Network::Binary;
  Checked net(floats({1, 2, 7}, {3}, DType::kI32), {-1});
  const Value two = net.scalar(2, DType::kI32);
  const auto expect = [&](Network::Binary function, const std::vector<double>& values,
                          DType dtype = DType::kI32) {
    net.expect(net.binary("", function, net.x, two), values, {3}, dtype);
  };
  expect(kAdd, {3, 4, 9});
  expect(kSubtract, {-1, 0, 5});
  expect(kMultiply, {2, 4, 14});
  expect(kDivide, {0, 1, 3});
  expect(kPower, {1, 4, 49});
  expect(kMinimum, {1, 2, 2});
  expect(kMaximum, {2, 2, 7});
  expect(kAnd, {0, 2, 2});
  expect(kOr, {3, 2, 7});
  expect(kXor, {3, 0, 5});
  expect(kEqual, {0, 1, 0}, DType::kBool);
  expect(kLess, {1, 0, 0}, DType::kBool);
  expect(kLessEqual, {1, 1, 0}, DType::kBool);
  net.expect(net.select("", net.binary("", kLess, two, net.x), two, net.x), {1, 2, 2}, {3}, DType::kI32);
  net.check(options());
}

TEST_P(NetworkLayers, OverAxes) {
  using enum Network::Reduction;
  Checked net(floats({1, 3, 4, 2}, {2, 2}), {"rows", 2});
  net.expect(net.reduce("", kSum, net.x, {0}), {5, 5}, {2});
  net.expect(net.reduce("", kProduct, net.x, {-1}, true), {3, 8}, {2, 1});
  net.expect(net.reduce("", kMinimum, net.x, {0, 1}), {1}, {});
  net.expect(net.reduce("", kMaximum, net.x, {1}), {3, 4}, {2});
  net.expect(net.reduce("", kMean, net.x, {0}), {2.5, 2.5}, {2});
  net.expect(net.softmax("", net.x), {0.119203, 0.880797, 0.880797, 0.119203}, {2, 2});
  net.expect(net.normalize("", net.x, {1}, 3), {-0.5, 0.5, 0.5, -0.5}, {2, 2});
  net.expect(net.normalize("", net.x, {0, 1}, 8.5, false), {0.25, 0.75, 1, 0.5}, {2, 2});
  net.expect(net.matmul("", net.x, net.constant(floats({1, 10}, {2}))), {31, 24}, {2});
  const auto [values, positions] = net.top_k("", net.x, -1, 1);
  net.expect(values, {3, 4}, {2, 1});
  net.expect(positions, {1, 0}, {2, 1}, DType::kI64);
  net.check(options());
}

TEST_P(NetworkLayers, Windows) {
  using enum Network::Pooling;
  using enum Network::Interpolation;
  Checked net(floats({1, 2, 3, 4}, {1, 1, 4}), {"batch", 1, "length"});
  const Value w = net.constant(floats({1, 10}, {1, 1, 2}));
  const Network::Window padded{.strides = {2}, .pad_before = {1}};
  net.expect(net.convolution("", net.x, w, padded), {10, 32, 4}, {1, 1, 3});
  net.expect(net.convolution("", net.x, w, {.pad_after = {1}, .dilations = {2}}), {31, 42, 3}, {1, 1, 3});
  net.expect(net.transposed_convolution("", net.x, w, {.strides = {2}, .pad_before = {1}, .pad_after = {-1}}),
             {10, 2, 20, 3, 30, 4, 40, 0}, {1, 1, 8});
  net.expect(net.pool("", kMaximum, net.x, {2}, padded), {1, 3, 4}, {1, 1, 3});
  net.expect(net.pool("", kAverage, net.x, {2}, padded), {1, 2.5, 4}, {1, 1, 3});
  net.expect(net.pool("", kAverageCountingPadding, net.x, {2}, padded), {0.5, 2.5, 2}, {1, 1, 3});
  net.expect(net.resize("", kNearest, net.x, {6}), {1, 1, 2, 3, 3, 4}, {1, 1, 6});
  net.expect(net.resize("", kLinear, net.x, {2}), {1.5, 3.5}, {1, 1, 2});
  net.expect(net.resize("", kCubic, net.x, {3}, true), {1, 2.5, 4}, {1, 1, 3});
  net.check(options());
}

TEST_P(NetworkLayers, Moves) {
  Checked net(floats({1, 2, 3, 4}, {2, 2}), {"rows", 2});
  const Value table = net.constant(floats({5, 6, 7}, {3}));
  const Value flat = net.reshape("", net.x, {-1});
  net.expect(net.reshape("", flat, {1, "rows", {net.x, -1}}), {1, 2, 3, 4}, {1, 2, 2});
  net.expect(net.transpose("", net.x, {-1, 0}), {1, 3, 2, 4}, {2, 2});
  net.expect(net.broadcast("", table, {"rows", 3}), {5, 6, 7, 5, 6, 7}, {2, 3});
  net.expect(net.slice("", table, 0, 0, "rows"), {5, 6}, {2});
  net.expect(net.slice("", flat, 0, -1, 0, -2), {4, 2}, {2});
  net.expect(net.pad("", net.x, {1, 0}, {0, -1}, 9), {9, 1, 3}, {3, 1});
  net.expect(net.concatenate("", {table, flat}, 0), {5, 6, 7, 1, 2, 3, 4}, {7});
  net.expect(net.gather("", net.x, net.constant(floats({-1}, {}, DType::kI32)), 1), {2, 4}, {2});
  net.expect(net.x, {1, 2, 3, 4}, {2, 2});
  net.check(options());
}

TEST(Network, IsBuiltForEachRangeAndOwnsItsConstants) {
  Tensor offset = floats({1}, {});
  Network first;
  const Value a = first.input("a", DType::kF32, {"n", 2});
  const Value b = first.input("b", DType::kF32, {"n", 1});
  const Value c = first.constant(offset);
  offset.values<float>()[0] = 100;
  Network net = std::move(first);
  const Value y = net.binary("", Network::Binary::kAdd, net.concatenate("", {a, b}, 1), c);
  EXPECT_EQ(net.shape(y), (Integers{-1, 3}));
  EXPECT_EQ(net.dtype(y), DType::kF32);
  net.mark_output("y", y);
  CompileOptions options = options_for("cpu");
  options.shapes = {{"a", {1, 2}, {1, 2}, {1, 2}}, {"a", {2, 2}, {2, 2}, {3, 2}}};
  Context context{Engine(net.build(options))};
  const auto run = [&](int64_t n) {
    return context.run({{"a", Tensor(DType::kF32, {n, 2})}, {"b", Tensor(DType::kF32, {n, 1})}}).at("y");
  };
  EXPECT_TRUE(is_close(run(1), floats({1, 1, 1}, {1, 3})));
  EXPECT_EQ(run(3).shape(), (Integers{3, 3}));
  EXPECT_TRUE(is_refused([&] { run(4); }, {"'a'"}));
}

TEST(Network, ErrorsNameTheLayerAndLeaveTheNetworkUsable) {
  Checked net(floats({1, 2, 3}, {1, 1, 3}), {1, 1, "n"});
  const Value x = net.x;
  const Value foreign = Network().input("x", DType::kF32, {});
  const Value w = net.constant(Tensor(DType::kF32, {1, 2, 9}));
  EXPECT_TRUE(
      is_refused([&] { net.convolution("stem", x, w, {}); }, {"convolution node 'stem'", "[1, 2, 9]"}));
  EXPECT_TRUE(is_refused([&] { net.pool("p", {}, x, {2}, {.strides = {1, 1}}); }, {"'p'", "strides"}));
  EXPECT_TRUE(is_refused([&] { net.softmax("s", foreign); }, {"'s'", "another network"}));
  EXPECT_TRUE(is_refused([&] { net.softmax("s", {}); }, {"'s'", "empty"}));
  EXPECT_TRUE(is_refused([&] { net.reshape("r", x, {"m"}); }, {"'r'", "'m'"}));
  EXPECT_TRUE(is_refused([&] { net.reshape("r", x, {-2, -1}); }, {"'r'", "below -1"}));
  EXPECT_TRUE(is_refused([&] { net.matmul("m", x, net.scalar(1, DType::kF32)); }, {"'m'", "rank"}));
  EXPECT_TRUE(is_refused([&] { net.input("x", DType::kF32, {}); }, {"'x'", "taken"}));
  EXPECT_TRUE(is_refused([&] { net.input("y", DType::kF32, {-2}); }, {"'y'", "axis 0"}));
  EXPECT_TRUE(is_refused([&] { net.build(options_for("cpu")); }, {"mark_output"}));
  net.expect(net.reshape("flat", x, {3}), {1, 2, 3}, {3});
  EXPECT_TRUE(is_refused([&] { net.mark_output("0", x); }, {"'0'", "taken"}));
  net.check(options_for("cpu"));

  const Tensor longer(DType::kF32, {1, 1, 4});
  CompileOptions options = options_for("cpu");
  EXPECT_TRUE(is_refused([&] { Context(Engine(net.build(options))).run({{"x", longer}}); }, {"'flat'"}));
  options.shapes = {{"x", longer.shape(), longer.shape(), longer.shape()}};
  EXPECT_TRUE(is_refused([&] { net.build(options); }, {"'flat'"}));
  options.outputs = {"flat"};
  EXPECT_TRUE(is_refused([&] { net.build(options); }, {"for model files"}));
}

}  // namespace
}  // namespace castiron::test
