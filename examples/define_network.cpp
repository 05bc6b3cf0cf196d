// Defines a network by hand that tells which way stripes run, builds it, and runs it. Links with
// libcastiron.so.
#include <castiron/network.h>

#include <algorithm>
#include <iostream>

using castiron::DType;
using castiron::Network;
using castiron::Tensor;

namespace {

constexpr int64_t kSide = 8;

Network define() {
  // One filter answers to a change from left to right, the other to one from top to bottom.
  std::vector<float> filters = {1, -1, 1, -1, 1, 1, -1, -1};

  Network net;
  const Network::Value image = net.input("image", DType::kF32, {"batch", 1, kSide, kSide});
  const Network::Value weights = net.constant(Tensor(DType::kF32, {2, 1, 2, 2}, filters.data()));
  Network::Value x = net.convolution("edges", image, weights, {.strides = {1, 1}});
  x = net.unary("strength", Network::Unary::kAbs, x);
  x = net.reduce("average", Network::Reduction::kMean, x, {2, 3});
  net.mark_output("odds", net.softmax("odds", x));
  return net;
}

// The first image changes with every column, and the second with every row.
Tensor two_images() {
  Tensor images(DType::kF32, {2, 1, kSide, kSide});
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    images.values<float>()[i] = static_cast<float>(i % 2);
    images.values<float>()[kSide * kSide + i] = static_cast<float>(i / kSide % 2);
  }
  return images;
}

}  // namespace

int main() {
  try {
    castiron::CompileOptions options;
    options.shapes = {{"image", {1, 1, kSide, kSide}, {2, 1, kSide, kSide}, {64, 1, kSide, kSide}}};
    options.precision = castiron::Precision::kFp16;
    options.workspace = 64 << 20;
    const castiron::Engine engine(define().build(options));

    const Tensor result = castiron::Context(engine).run({{"image", two_images()}}).at("odds");
    std::cout.precision(2);
    for (std::span odds = result.values<float>(); !odds.empty(); odds = odds.subspan(2))
      std::cout << (odds[0] > odds[1] ? "vertical " : "horizontal ") << std::max(odds[0], odds[1]) << '\n';
  } catch (const castiron::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
