#include <cmath>

#include "base/numeric.h"
#include "cpu/harness.h"
#include "ir/evaluate.h"

namespace castiron::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<double> edges() {
  return {0,    -0.0, 1,     -1,   0.5,  -2.5, 1e-42, 1e-20, -1e-5,     30,         -30,
          88.6, 89,   -87.5, -100, -200, 3e38, -3e38, 1e10,  kInfinity, -kInfinity, std::nan("")};
}

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i < kDTypeCount; ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

Val layer_norm(Val x) {
  const Val centered = x - mean(x, {x.rank() - 1});
  return centered * map(Fn::kRsqrt, mean(centered * centered, {x.rank() - 1}) + 1e-5);
}

// Each element may be off by `relative` of its own size, or by `absolute`.
void expect_each_close(const Graph& graph, const Feeds& feeds, double relative, double absolute) {
  const std::vector<double> expected = to_doubles(evaluate(graph, feeds)[0]);
  for_each_instruction_set([&] {
    const std::vector<double> actual = to_doubles(run_on_cpu(graph, feeds).outputs[0]);
    for (size_t i = 0; i < expected.size(); ++i) {
      const bool same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
      ASSERT_TRUE(same || (std::isfinite(expected[i]) &&
                           std::abs(actual[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute))
          << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
  });
}

TEST(CpuLoop, FloatFunctionsAreAccurateEverywhere) {
  std::vector<double> values = edges();
  for (int i = -6000; i < 6000; ++i) values.push_back(i / 499.0);
  for (int i = -400; i < 400; ++i) values.push_back(std::pow(1.23, i));
  const auto count = static_cast<int64_t>(values.size());
  for (int number = 0; number <= static_cast<int>(Fn::kSign); ++number) {
    const auto fn = static_cast<Fn>(number);
    SCOPED_TRACE(name_of(fn));
    // Far to the left, the reference for these two cancels.
    const double absolute = fn == Fn::kGelu || fn == Fn::kGeluTanh ? 4e-7
                            : fn == Fn::kSigmoid                   ? 1e-37
                                                                   : 2e-45;
    expect_each_close(graph_of([&](Builder& b) { return map(fn, input(b, {count})); }),
                      {tensor_of_doubles(values, {count})}, 4e-7, absolute);
  }
}

TEST(CpuLoop, FunctionsOfTwoFloatsTreatEdgesExactly) {
  const int64_t count = count_of(edges());
  for (int number = static_cast<int>(Fn::kAdd); number <= static_cast<int>(Fn::kLessEqual); ++number) {
    const auto fn = static_cast<Fn>(number);
    SCOPED_TRACE(name_of(fn));
    expect_each_close(graph_of([&](Builder& b) {
                        const Val rows = input(b, {count, 1});
                        return map(fn, rows, input(b, {count}));
                      }),
                      {tensor_of_doubles(edges(), {count, 1}), tensor_of_doubles(edges(), {count})}, 0, 0);
  }
}

TEST(CpuLoop, EachFunctionOnEachIntegerType) {
  for (const DType dtype : all_dtypes()) {
    for (int number = 0; number < static_cast<int>(Fn::kSelect) && !is_float(dtype); ++number) {
      const auto fn = static_cast<Fn>(number);
      if (!accepts(fn, dtype)) continue;
      SCOPED_TRACE(fmt::format("{} {}", name_of(fn), name_of(dtype)));
      expect_right([&](Builder& b) {
        Val x = input(b, {3, 37}, dtype);
        if (dtype != DType::kBool) x = (x - 2) * 50;
        return arity(fn) == 1 ? map(fn, x) : map(fn, x, input(b, {37}, dtype));
      });
    }
  }
}

TEST(CpuLoop, CastsBetweenAllTypes) {
  for (const DType from : all_dtypes()) {
    Builder b;
    const Val x = input(b, {41}, from);
    for (const DType to : all_dtypes()) {
      b.add_output("cast", cast(x, to));
      if (size_of(to) == size_of(from) && is_integer(to) && from != DType::kBool)
        b.add_output("bits", bitcast(x, to));
    }
    expect_right(b.finish(), {random_tensor(from, {41}, 1, 120)}, 0);
  }
}

TEST(CpuLoop, ReducesAnyAxesOfAnyType) {
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kI8, DType::kI64}) {
    for (const std::vector<int>& axes : {std::vector{0}, {1}, {2}, {0, 2}, {1, 2}, {0, 1, 2}}) {
      Builder b;
      const Val x = input(b, {5, 70, 83}, dtype);
      for (const Fn fn : {Fn::kAdd, Fn::kMin, Fn::kMax}) b.add_output("y", reduce(fn, x, axes));
      b.add_output("product", reduce(Fn::kMul, slice(slice(x, 1, 0, 2), 2, 0, 3), axes));
      const Graph graph = b.finish();
      expect_right(graph, random_feeds(graph));
    }
  }
}

TEST(CpuLoop, ANanWinsAReduction) {
  Tensor x = random_tensor(DType::kF32, {70, 70}, 1);
  for (int i = 0; i < 70; i += 2) x.values<float>()[i * 71] = std::nanf("");
  for (const int axis : {0, 1}) {
    for (const Fn fn : {Fn::kMin, Fn::kMax}) {
      expect_right(graph_of([&](Builder& b) { return reduce(fn, input(b, {70, 70}), {axis}); }), {x}, 0);
    }
  }
}

TEST(CpuLoop, NormsAndSoftmaxOnRowsOfAnyLength) {
  Builder b;
  const Val x = input(b, {5, new_symbol(b, "n", 0, kUnbounded, 100)});
  b.add_output("norm", layer_norm(x) * 2 + x);
  b.add_output("softmax", softmax(x, {1}));
  b.add_output("down", softmax(x, {0}));
  b.add_output("sum", reduce(Fn::kAdd, x, {1}));
  const Graph graph = b.finish();
  for (const int64_t extent : {0, 1, 3, 768, 4096, 9001}) expect_right(graph, random_feeds(graph, extent));
}

TEST(CpuLoop, ThreadsShareTheExtremeOfAWholeTensor) {
  const Graph graph = graph_of([&](Builder& b) {
    const Val x = input(b, {331, 310});
    return map(Fn::kRound, x / reduce(Fn::kMax, x, {0, 1})) - reduce(Fn::kMin, slice(x, 1, 2, 300), {0, 1});
  });
  for (const int64_t place : {2, 51234, 331 * 310 - 9}) {
    for (const float extreme : {50.0F, -50.0F, NAN}) {
      Feeds feeds = random_feeds(graph);
      feeds[0].values<float>()[place] = extreme;
      expect_right(graph, feeds);
    }
  }
}

TEST(CpuLoop, LongSumsStayAccurate) {
  const Graph graph = graph_of([](Builder& b) {
    const Val terms = input(b, {1, 2});
    return reduce(Fn::kAdd, terms + input(b, {1 << 20, 1}), {0});
  });
  const std::vector<double> tenths = {0.1, 0.7};
  expect_right(graph, {tensor_of_doubles(tenths, {1, 2}), Tensor(DType::kF32, {1 << 20, 1})}, 1e-6);
}

TEST(CpuLoop, PoolsChannelsLastImages) {
  expect_right([](Builder& b) {
    const Val x =
        pad(input(b, {2, 23, 75, 20}), {0, 1, 1, 0}, {0, 1, 1, 0}, b.scalar(-kInfinity, DType::kF32));
    return reduce(Fn::kMax, window(x, {{1, 3, 2}, {2, 3, 2}}), {4, 5});
  });
  expect_right([](Builder& b) { return mean(input(b, {2, 56, 56, 144}), {1, 2}); });
}

TEST(CpuLoop, TransposesEachWidth) {
  for (const DType dtype : {DType::kU8, DType::kF16, DType::kF32, DType::kI64}) {
    expect_right([&](Builder& b) { return transpose(input(b, {2, 131, 67}, dtype), {0, 2, 1}); }, 0);
    expect_right([&](Builder& b) { return transpose(input(b, {3, 1000}, dtype), {1, 0}); }, 0);
    expect_right([&](Builder& b) { return slice(input(b, {9, 100}, dtype), 1, 99, 34, -3); }, 0);
  }
}

TEST(CpuLoop, FollowsFormulasThatAreNotAffine) {
  expect_right([](Builder& b) {
    return reshape(transpose(input(b, {35, 6, 33}), {2, 0, 1}), {77, 90}) + input(b, {90});
  });
}

TEST(CpuLoop, ConcatenatesAndPadsAlongEachAxis) {
  for (const int axis : {0, 1}) {
    expect_right([&](Builder& b) {
      const Val x = input(b, {90, 90});
      const Val joined = concat({map(Fn::kTanh, x), slice(x, axis, 3, 1), x * 2}, axis);
      return pad(joined, {2, 5}, {1, -3}, b.scalar(7, DType::kF32));
    });
  }
}

TEST(CpuLoop, GathersRowsAndElements) {
  for (const int axis : {0, 1}) {
    expect_right([&](Builder& b) {
      const Val table = input(b, {50, 300});
      return gather(table, {input(b, {4, 9}, DType::kI64) - 2}, axis) + 1;
    });
  }
}

TEST(CpuLoop, ReportsAnIndexOutOfRange) {
  const Graph graph = graph_of([](Builder& b) {
    const Val table = input(b, {5, 40});
    return gather(table, {input(b, {3}, DType::kI64)}, 0);
  });
  for (const int64_t bad : {int64_t{5}, int64_t{-6}, std::numeric_limits<int64_t>::max()}) {
    const CpuRun run =
        run_on_cpu(graph, {random_feeds(graph)[0], tensor_of_ints(std::vector<int64_t>{1, bad, 2}, {3})});
    ASSERT_EQ(run.failures.size(), 1U);
    EXPECT_NE(run.failures[0].find("out of range"), std::string::npos);
  }
}

}  // namespace
}  // namespace castiron::test
