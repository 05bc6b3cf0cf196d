#include <algorithm>
#include <cmath>

#include "cpu/harness.h"

namespace castiron::test {
namespace {

constexpr std::array kByteTypes = {DType::kU8, DType::kI8};

// Over the whole range of the type.
Tensor random_bytes(DType dtype, std::vector<int64_t> shape, unsigned seed) {
  return converted(random_tensor(DType::kI32, std::move(shape), seed, 256), dtype);
}

Feeds int8_feeds(const Graph& graph, int64_t extent = 1) {
  Feeds feeds = random_feeds(graph, extent);
  for (Tensor& feed : feeds) {
    if (is_8_bit_integer(feed.dtype())) feed = random_bytes(feed.dtype(), feed.shape(), feed.size());
  }
  return feeds;
}

// Mostly within `usual`, as trained weights are. One in `rarity` is from the whole range.
Tensor trained_weights(std::vector<int64_t> shape, int usual, int rarity) {
  Tensor weights = random_bytes(DType::kI8, shape, 4);
  const std::vector<int64_t> lots = to_ints(random_tensor(DType::kI32, std::move(shape), 6, rarity));
  for (int64_t i = 0; i < weights.size(); ++i) {
    int8_t& weight = weights.values<int8_t>()[i];
    if (lots[i] != 0) weight = static_cast<int8_t>(weight * usual / 128);
  }
  return weights;
}

Val int8_matmul(Val x, int64_t columns) {
  Builder& b = x.builder();
  return b.add(op::MatMul{}, {x, b.constant(random_bytes(DType::kI8, {x.dim(1).value(), columns}, 3))});
}

// Multiples of `unit`, a power of two, so that no order of the arithmetic changes a result.
Val exact_constant(Builder& b, int64_t columns, double unit) {
  std::vector<double> values = to_doubles(random_tensor(DType::kI32, {columns}, 5, 4));
  for (double& value : values) value = (value - 1) * unit;
  return b.constant(tensor_of_doubles(values, {1, columns}, DType::kF32));
}

Val rescaled(Val sums) {
  Builder& b = sums.builder();
  const int64_t columns = sums.shape().back().value();
  return cast(sums, DType::kF32) * exact_constant(b, columns, 0x1p-10) + exact_constant(b, columns, 8);
}

struct Layer {
  int64_t channels, filters, kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
  int usual_weight = 128;
};

void expect_conv(const Layer& layer, int64_t size, const std::string& method) {
  SCOPED_TRACE(fmt::format("{}: {} to {} channels", method, layer.channels, layer.filters));
  for (const DType dtype : kByteTypes) {
    const Graph graph = graph_of([&](Builder& b) {
      const Val x = input(b, {new_symbol(b, "n", 0, 8, 2), size, size + 3, layer.channels}, dtype);
      const Val w = b.constant(
          trained_weights({layer.filters, layer.channels / layer.groups, layer.kernel, layer.kernel},
                          layer.usual_weight, 600));
      const op::Conv attributes{{layer.stride, layer.stride},
                                {layer.dilation, layer.dilation},
                                {layer.kernel / 2, 1},
                                {0, layer.kernel},
                                layer.groups};
      const Val sums = transpose(b.add(attributes, {transpose(x, {0, 3, 1, 2}), w}), {0, 2, 3, 1});
      return dtype == DType::kI8 ? sums : saturate(rescaled(sums) * 0.25, DType::kI8);
    });
    EXPECT_TRUE(run_on_cpu(graph, int8_feeds(graph, 0)).tactics.contains(method));
    expect_right(graph, int8_feeds(graph, 2));
  }
}

TEST(CpuInt8, EachHeightAndWidthOfTheMicroKernel) {
  for (const int64_t columns : {1, 15, 24, 47, 64, 130}) {
    const DType dtype = kByteTypes[columns % 2];
    const Graph graph =
        graph_of([&](Builder& b) { return int8_matmul(input(b, {new_symbol(b, "m"), 20}, dtype), columns); });
    for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 13}) expect_right(graph, int8_feeds(graph, rows));
  }
}

TEST(CpuInt8, AnyDepthAndStride) {
  for (const DType dtype : kByteTypes) {
    for (const int64_t size_k : {1, 7, 12, 3201}) {
      for (const int64_t skipped : {0, 1, 4}) {
        const Graph graph = graph_of([&](Builder& b) {
          return int8_matmul(slice(input(b, {9, size_k + skipped}, dtype), 1, skipped, size_k), 17);
        });
        expect_right(graph, int8_feeds(graph));
      }
    }
  }
}

TEST(CpuInt8, TheLargestGemmsDoNotSaturate) {
  const std::vector<int64_t> none{0, 0};
  for (const auto& [dtype, x] : {std::pair(DType::kU8, 255), {DType::kI8, -128}, {DType::kI8, 127}}) {
    for (const int weight : {-128, 127}) {
      const Graph graph = graph_of([&](Builder& b) {
        const Val left = input(b, {7, 4096}, dtype);
        return b.add(op::MatMul{},
                     {left, b.constant(strided_copy(scalar_tensor(weight, DType::kI8), {4096, 16}, none))});
      });
      for_each_instruction_set([&] {
        const Tensor sums =
            run_on_cpu(graph, {strided_copy(scalar_tensor(x, dtype), {7, 4096}, none)}).outputs[0];
        EXPECT_EQ(std::ranges::count(sums.values<int32_t>(), 4096 * x * weight), sums.size());
      });
    }
  }
}

// On AVX2, each size of weights is summed in 16 bits over another count of rows. Activations of 255 would
// show an overflow.
TEST(CpuInt8, ShortSumsAreExact) {
  for (const int usual : {8, 24, 44, 66}) {
    SCOPED_TRACE(usual);
    const Graph graph = graph_of([&](Builder& b) {
      return b.add(op::MatMul{}, {input(b, {new_symbol(b, "m"), 3212}, DType::kU8),
                                  b.constant(trained_weights({3212, 40}, usual, 600))});
    });
    for (const int64_t rows : {1, 2, 3, 4, 11}) {
      Feeds feeds = int8_feeds(graph, rows);
      for (uint8_t& step : feeds[0].values<uint8_t>()) step = step < 128 ? 0 : 255;
      expect_right(graph, feeds);
    }
    expect_conv({44, 20, 3, 2, 4, 1, usual}, 8, "int8_direct");
    expect_conv({24, 60, 3, 1, 1, 3, usual}, 6, "int8_direct");
    expect_conv({3, 32, 7, 2, 1, 1, usual}, 20, "int8_stem");
  }
}

// These weights are too large for short sums of whole activations. Few high bits are multiplied apart, and
// many are widened.
TEST(CpuInt8, ShortSumsOfLowBitsAreExact) {
  for (const int usual : {72, 100, 128}) {
    const Graph graph = graph_of([&](Builder& b) {
      const Val x = transpose(input(b, {1, 9, 9, 44}, DType::kU8), {0, 3, 1, 2});
      return b.add(op::Conv{{2, 2}, {4, 4}, {4, 4}, {4, 4}},
                   {x, b.constant(trained_weights({40, 44, 3, 3}, usual, 600))});
    });
    for (const int rarity : {2, 200}) {
      SCOPED_TRACE(fmt::format("weights of {}, and one high activation in {}", usual, rarity));
      Feeds feeds = int8_feeds(graph);
      int position = 0;
      for (uint8_t& step : feeds[0].values<uint8_t>())
        step = ++position % rarity == 0 ? 255 : step < 64 ? 0 : 127;
      expect_right(graph, feeds);
    }
  }
}

TEST(CpuInt8, WinogradIsExact) {
  expect_conv({64, 70, 3}, 21, "int8_winograd4");
  expect_conv({37, 20, 3, 1, 2}, 29, "int8_winograd4");
  expect_conv({256, 256, 3}, 3, "int8_winograd2");
}

// The deeper layer's sums do not fit the bits that Winograd's method leaves.
TEST(CpuInt8, WinogradKeepsTheLargestSums) {
  const std::vector<int64_t> none(4);
  for (const int64_t channels : {112, 128}) {
    const Graph graph = graph_of([&](Builder& b) {
      const Val w = b.constant(strided_copy(scalar_tensor(-128, DType::kI8), {32, channels, 3, 3}, none));
      return b.add(op::Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}},
                   {input(b, {1, channels, 24, 24}, DType::kU8), w});
    });
    const Feeds feeds{strided_copy(scalar_tensor(255, DType::kU8), {1, channels, 24, 24}, none)};
    EXPECT_TRUE(run_on_cpu(graph, feeds).tactics.contains("int8_winograd4"));
    expect_right(graph, feeds);
  }
}

TEST(CpuInt8, Epilogues) {
  const auto quantized = [](Val y, double zero, DType dtype) {
    return saturate(map(Fn::kRound, y) + zero, dtype);
  };
  const auto round_trip = [&](Val y) {
    return (cast(quantized(y, 77, DType::kU8), DType::kF32) - 77) * 0.75;
  };
  const auto fed = [](Val y, const Shape& shape, DType dtype) { return input(y.builder(), shape, dtype); };
  const auto residual = [](Val y, DType dtype) {
    return cast(input(y.builder(), y.shape(), dtype), DType::kF32);
  };
  const std::vector<std::function<Val(Val)>> epilogues = {
      [](Val y) { return y - y.builder().constant(random_tensor(DType::kI32, {70}, 1, 9999)) + 7; },
      [](Val y) { return 5 - y; },
      [](Val y) { return rescaled(y + 3); },
      [](Val y) { return saturate(rescaled(y), DType::kI8); },
      [](Val y) { return saturate(maximum(rescaled(y), 0) / 0.5 + 3, DType::kU8); },
      [](Val y) { return saturate(minimum(maximum(rescaled(y), 0), 6) * 32 - 128, DType::kI8); },
      [](Val y) { return saturate(maximum(rescaled(y), 300), DType::kU8); },
      [](Val y) { return saturate(maximum(rescaled(y), 1) * -2, DType::kI8); },
      [](Val y) { return maximum(rescaled(y), 1) + exact_constant(y.builder(), 70, 1); },
      [](Val y) { return swap_axes(saturate(rescaled(y), DType::kU8), 0, 1); },
      [](Val y) { return map(Fn::kGelu, rescaled(y)); },
      [](Val y) { return saturate(map(Fn::kAbs, rescaled(y)) * 2, DType::kU8); },
      [&](Val y) {
        return saturate(maximum(rescaled(y) + residual(y, DType::kU8) * 0.5, 0) * 2, DType::kU8);
      },
      [&](Val y) { return saturate((residual(y, DType::kI8) - 9) * 0.25 + rescaled(y), DType::kI8); },
      [&](Val y) { return (rescaled(y) + residual(y, DType::kF32)) * 3 + residual(y, DType::kI8); },
      [&](Val y) { return (rescaled(y) + residual(y, DType::kU8)) * exact_constant(y.builder(), 70, 1); },
      // Many of these values are halves, which an odd zero point must not move.
      [&](Val y) { return quantized(cast(y, DType::kF32) / 2, 3, DType::kU8); },
      [&](Val y) { return quantized(round_trip(rescaled(y)) * 2, -5, DType::kI8); },
      [&](Val y) {
        return quantized(maximum(round_trip(maximum(rescaled(y), -9)) + residual(y, DType::kU8) * 0.25, 7), 1,
                         DType::kU8);
      },
      [&](Val y) { return round_trip(round_trip(rescaled(y))); },
      [&](Val y) { return round_trip(rescaled(y)) * exact_constant(y.builder(), 70, 1); },
      [&](Val y) { return round_trip(rescaled(y) + residual(y, DType::kU8) * 0.25); },
      [&](Val y) {
        return cast(y - fed(y, {1, 70}, DType::kI32), DType::kF32) * fed(y, {}, DType::kF32) + 3;
      },
      [&](Val y) {
        return cast(y, DType::kF32) * 0x1p-12 * fed(y, {1, 70}, DType::kF32) + residual(y, DType::kF32);
      },
      [&](Val y) { return rescaled(y) * fed(y, {1, 70}, DType::kF32); },
      [&](Val y) {
        return cast(y - fed(y, {50, 1}, DType::kI32), DType::kF32) * fed(y, {50, 1}, DType::kF32);
      },
  };
  for (size_t i = 0; i < epilogues.size(); ++i) {
    SCOPED_TRACE(i);
    const Graph graph = graph_of(
        [&](Builder& b) { return epilogues[i](int8_matmul(input(b, {50, 32}, kByteTypes[i % 2]), 70)); });
    expect_right(graph, int8_feeds(graph));
  }
}

TEST(CpuInt8, Convolutions) {
  expect_conv({24, 40, 1}, 7, "int8_direct");
  expect_conv({20, 70, 3, 2}, 9, "int8_direct");
  expect_conv({18, 8, 3, 1, 2}, 8, "int8_direct");
  expect_conv({1600, 3, 2}, 2, "int8_direct");
  expect_conv({16, 4, 9}, 9, "int8_direct");
  expect_conv({24, 60, 3, 1, 1, 3}, 6, "int8_direct");
  expect_conv({6, 12, 3, 2, 1, 2}, 6, "int8_direct");
  expect_conv({3, 32, 7, 2}, 20, "int8_stem");
  expect_conv({1, 5, 4, 4}, 15, "int8_stem");
  // An odd number of quads in each pixel, and an even one in each row of the window.
  expect_conv({9, 20, 2}, 6, "int8_stem");
}

// Read in place, these images have taps that lie wholly in the padding, whose weights are stepped over.
TEST(CpuInt8, ConvolutionsThatSkipTaps) {
  for (const int64_t channels : {20, 24}) expect_conv({channels, 20, 3, 1, 4}, 8, "int8_direct");
}

TEST(CpuInt8, SaturationRoundsHalvesToEven) {
  std::vector<double> values{-HUGE_VAL, -1e10, 1e10, HUGE_VAL};
  for (int quarter = -530; quarter < 1035; ++quarter) values.push_back(quarter / 4.0);
  for (const DType dtype : kByteTypes) {
    const Graph graph = graph_of([&](Builder& b) { return saturate(input(b, {std::ssize(values)}), dtype); });
    expect_right(graph, {tensor_of_doubles(values, {std::ssize(values)}, DType::kF32)});
  }
}

TEST(CpuInt8, PoolsAndClampsInt8) {
  for (const DType dtype : kByteTypes) {
    for (const Fn fn : {Fn::kMax, Fn::kMin}) {
      const Graph graph = graph_of([&](Builder& b) {
        const Val x = input(b, {2, 11, 12, 35}, dtype);
        const Val padded =
            pad(x, {0, 1, 1, 0}, {0, 1, 1, 0}, scalar_like(x, dtype == DType::kI8 ? -100 : 200));
        return maximum(reduce(fn, window(padded, {{1, 3, 2, 1}, {2, 3, 2, 1}}), {4, 5}), 20);
      });
      expect_right(graph, int8_feeds(graph));
    }
    const Graph wide = graph_of([&](Builder& b) {
      const Val x = cast(input(b, {3, new_symbol(b, "n")}, dtype), DType::kI32);
      return reduce(Fn::kMax, x, {1}) + reduce(Fn::kAdd, maximum(x, -129) + minimum(x, 256), {1});
    });
    for (const int64_t extent : {0, 50}) expect_right(wide, int8_feeds(wide, extent));
  }
}

}  // namespace
}  // namespace castiron::test
