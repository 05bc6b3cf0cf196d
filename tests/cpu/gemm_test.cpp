#include <cmath>

#include "cpu/harness.h"

namespace castiron::test {
namespace {

struct Layer {
  int64_t channels, filters, kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t groups = 1;
};

// The graph's tensors are channels-last, and its padding is lopsided.
Graph conv_graph(const Layer& layer, int64_t size, const std::function<Val(Val)>& after) {
  return graph_of([&](Builder& b) {
    const Val x =
        transpose(input(b, {new_symbol(b, "n", 0, 8, 2), size, size + 3, layer.channels}), {0, 3, 1, 2});
    const Val w =
        random_weights(b, {layer.filters, layer.channels / layer.groups, layer.kernel, layer.kernel});
    const op::Conv attributes{{layer.stride, layer.stride},
                              {layer.dilation, layer.dilation},
                              {layer.kernel / 2, 1},
                              {0, layer.kernel},
                              layer.groups};
    return after(transpose(conv(x, w, attributes), {0, 2, 3, 1}) + random_weights(b, {layer.filters}));
  });
}

void expect_conv(const Layer& layer, int64_t size, const std::string& method) {
  SCOPED_TRACE(fmt::format("{}: {} to {} channels", method, layer.channels, layer.filters));
  const Graph clamped = conv_graph(layer, size, [](Val y) { return maximum(y, 0); });
  const Graph gated = conv_graph(layer, size, [](Val y) { return y * map(Fn::kSigmoid, y); });
  const Graph interpreted = conv_graph(layer, size, [](Val y) { return y * 3 - 1; });
  EXPECT_TRUE(run_on_cpu(clamped, random_feeds(clamped, 0)).tactics.contains(method));
  expect_right(clamped, random_feeds(clamped, 2));
  expect_right(gated, random_feeds(gated, 1));
  expect_right(interpreted, random_feeds(interpreted, 1));
}

TEST(CpuMatMul, EachHeightAndWidthOfTheMicroKernel) {
  for (const int64_t columns : {1, 15, 16, 24, 47, 64, 130}) {
    const Graph graph = graph_of([&](Builder& b) {
      const Val x = input(b, {new_symbol(b, "m"), 19});
      return matmul(x, random_weights(b, {19, columns}));
    });
    for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 13}) expect_right(graph, random_feeds(graph, rows));
  }
}

TEST(CpuMatMul, SumsOverSeveralBlocks) {
  expect_right([](Builder& b) {
    const Val x = input(b, {270, 801});
    return matmul(x, swap_axes(random_weights(b, {70, 801}), 0, 1)) + random_weights(b, {70});
  });
}

TEST(CpuMatMul, GivesTheSameBitsOnAnyCountOfThreads) {
  const Graph graph = graph_of([](Builder& b) {
    const Val x = input(b, {100, 400});
    return softmax(matmul(x, random_weights(b, {400, 150}, 0.1)), {1});
  });
  const Feeds feeds = random_feeds(graph);
  const Tensor alone = run_on_cpu(graph, feeds).outputs[0];
  for (const int threads : {2, 5, 16})
    EXPECT_TRUE(identical(run_on_cpu(graph, feeds, 0, threads).outputs[0], alone));
}

TEST(CpuMatMul, PacksOperandsOfEitherOrderAsItRuns) {
  for (const bool transposed : {false, true}) {
    const Graph graph = graph_of([&](Builder& b) {
      const Dim size_k = new_symbol(b, "k");
      const Val left = input(b, {2, 3, 11, size_k});
      const Val right =
          transposed ? swap_axes(input(b, {2, 1, 83, size_k}), 2, 3) : input(b, {3, size_k, 83});
      return matmul(left, right) + input(b, {3, 1, 83});
    });
    for (const int64_t size_k : {0, 1, 37, 800}) expect_right(graph, random_feeds(graph, size_k));
  }
}

TEST(CpuMatMul, Epilogues) {
  const std::vector<std::function<Val(Val)>> epilogues = {
      [](Val y) {
        return minimum(maximum(y + input(y.builder(), {96}) + input(y.builder(), y.shape()), -1), 2);
      },
      [](Val y) { return maximum(minimum(y, -1), 2) + input(y.builder(), {50, 1}); },
      [](Val y) { return map(Fn::kGelu, y + input(y.builder(), {96})); },
      [](Val y) { return y * map(Fn::kSigmoid, y) + 1; },
      [](Val y) { return y * minimum(maximum(y * 0.2 + 0.5, 0), 1); },
      [](Val y) { return y * minimum(maximum(y * 0.2 + 0.25, 0), 1); },
      [](Val y) { return select(less(y, 0), y * 0.1, y); },
      [](Val y) { return select(less(y, 1), y * 0.1, y); },
      [](Val y) { return cast(less(y, 1e9), DType::kI8); },
      [](Val y) { return transpose(reshape(y + 1, {2, 25, 4, 24}), {0, 2, 1, 3}); },
      [](Val y) { return swap_axes(y, 0, 1); },
  };
  for (const auto& epilogue : epilogues) {
    expect_right([&](Builder& b) {
      const Val x = input(b, {50, 33});
      return epilogue(matmul(x, random_weights(b, {33, 96})));
    });
  }
}

TEST(CpuMatMul, ClampingKeepsANan) {
  const Graph graph = graph_of([](Builder& b) {
    const Val x = input(b, {2, 4});
    return minimum(maximum(matmul(x, random_weights(b, {4, 20})), 0), 6);
  });
  Feeds feeds = random_feeds(graph);
  feeds[0].values<float>()[1] = std::nanf("");
  expect_right(graph, feeds);
}

TEST(CpuConv, Direct) {
  expect_conv({24, 40, 1}, 7, "direct");
  expect_conv({20, 70, 3, 2}, 9, "direct");
  expect_conv({5, 8, 3, 1, 2}, 8, "direct");
  expect_conv({800, 3, 2}, 2, "direct");
  expect_conv({16, 4, 9}, 9, "direct");
  expect_conv({16, 20, 7}, 14, "direct");
}

TEST(CpuConv, Pointwise) {
  for (const int64_t width : {5, 9}) {
    expect_right([&](Builder& b) {
      const Val x = transpose(slice(input(b, {2, 4, 9, 36}), 2, 0, width), {0, 3, 1, 2});
      return conv(x, random_weights(b, {10, 18, 1, 1}), {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 2});
    });
  }
}

TEST(CpuConv, Grouped) {
  expect_conv({12, 60, 3, 1, 1, 3}, 6, "direct");
  expect_conv({6, 12, 3, 2, 1, 6}, 6, "direct");
}

TEST(CpuConv, Stem) {
  expect_conv({3, 32, 7, 2}, 20, "stem");
  expect_conv({1, 5, 4, 4}, 15, "stem");
}

TEST(CpuConv, Depthwise) {
  expect_conv({67, 67, 3, 1, 1, 67}, 8, "depthwise");
  expect_conv({530, 530, 5, 2, 1, 530}, 5, "depthwise");
  expect_conv({8, 8, 9, 1, 2, 8}, 18, "depthwise");
  for (const int64_t kernel : {1, 3, 5, 7}) {
    for (const int64_t stride : {1, 2}) expect_conv({19, 19, kernel, stride, 1, 19}, 12, "depthwise");
  }
}

TEST(CpuConv, Winograd) {
  expect_conv({35, 70, 3}, 21, "winograd4");
  expect_conv({64, 66, 3}, 4, "winograd2");
  expect_conv({32, 40, 3, 1, 3}, 26, "winograd4");
}

TEST(CpuConv, WinogradKeepsANanOrAnInfinityToItsWindows) {
  for (const auto& [size, method] : {std::pair{21, "winograd4"}, {4, "winograd2"}}) {
    const Graph graph = conv_graph({64, 66, 3}, size, [](Val y) { return y; });
    Feeds feeds = random_feeds(graph, 2);
    const std::span<float> x = feeds[0].values<float>();
    x[(size + 5) * 64 + 9] = std::nanf("");
    x[x.size() - 3 * 64 - 1] = -HUGE_VALF;
    std::ranges::fill(x.subspan(x.size() / 2, x.size() / 6), std::nanf(""));
    EXPECT_TRUE(run_on_cpu(graph, feeds).tactics.contains(method));
    expect_right(graph, feeds);
  }
}

TEST(CpuAttention, AnyCountOfQueriesAndKeys) {
  const Graph graph = graph_of([](Builder& b) {
    const Dim keys = new_symbol(b, "keys");
    const Val q = swap_axes(input(b, {2, 29, 3, 20}), 1, 2);
    const Val k = input(b, {2, 3, keys, 20});
    const Val v = input(b, {2, 3, keys, 70});
    return attention(q, k, v, input(b, {2, 1, 1, keys}), {0.3});
  });
  for (const int64_t keys : {0, 1, 16, 133}) expect_right(graph, random_feeds(graph, keys));
}

TEST(CpuAttention, BiasIsOptionalAndMayBroadcastOverKeys) {
  for (const bool biased : {false, true}) {
    expect_right([&](Builder& b) {
      const Val x = input(b, {1, 2, 7, 8});
      return attention(slice(x, 2, 0, biased ? 7 : 1), x, x, biased ? input(b, {7, 1}) : Val(), {});
    });
  }
}

TEST(CpuAttention, Masks) {
  constexpr int64_t kTokens = 90;
  for (const bool zero_if_masked : {false, true}) {
    const Graph graph = graph_of([&](Builder& b) {
      std::vector<Val> x;
      for (int i = 0; i < 3; ++i) x.push_back(input(b, {1, 2, kTokens, 16}));
      return attention(x[0], x[1], x[2], input(b, {kTokens, kTokens}), {0.25, zero_if_masked});
    });
    for (const float masked :
         {-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::lowest(), -30.0F}) {
      Feeds feeds = random_feeds(graph);
      // The first query sees no key at all.
      for (int64_t i = 0; i < kTokens * kTokens; ++i) {
        if (i % kTokens >= i / kTokens) feeds[3].values<float>()[i] = masked;
      }
      expect_right(graph, feeds);
      for (const int operand : {0, 1, 2}) {
        Feeds spoiled = feeds;
        spoiled[operand] = random_tensor(DType::kF32, feeds[operand].shape(), 9);
        spoiled[operand].values<float>()[(kTokens - 1) * 16] = std::nanf("");
        expect_right(graph, spoiled);
      }
    }
  }
}

}  // namespace
}  // namespace castiron::test
