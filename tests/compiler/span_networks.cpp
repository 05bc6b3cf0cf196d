#include "compiler/span_networks.h"

#include <cmath>

#include "ir/math.h"

namespace castiron::test {
namespace {

class Layers {
 public:
  Builder b;

  Val input(const std::string& name, const Shape& shape) {
    return cast(b.input(name, {DType::kF16, shape}), DType::kF32);
  }

  Val random(const std::vector<int64_t>& shape, double scale = 1) {
    return b.fold(b.constant(random_tensor(DType::kF32, shape, ++seed_)) * scale);
  }

  Val linear(Val x, int64_t width) {
    return matmul(x, random({x.shape().back().value(), width}, 1 / std::sqrt(x.shape().back().value())));
  }

  Val dense(Val x, int64_t width) { return linear(x, width) + random({width}); }

  Val convolve(Val x, int64_t filters, int64_t kernel = 1, int64_t stride = 1) {
    const int64_t channels = x.dim(1).value();
    const Shape pads(2, kernel / 2);
    const Val weights =
        random({filters, channels, kernel, kernel}, 1 / std::sqrt(channels * kernel * kernel));
    return conv(x, weights, {{stride, stride}, {1, 1}, pads, pads}) + random({filters, 1, 1});
  }

  Graph finish(Val y) {
    b.add_output("y", y);
    return b.finish();
  }

 private:
  unsigned seed_ = 0;
};

Val silu(Val x) { return x * map(Fn::kSigmoid, x); }

}  // namespace

Graph normalized_layers(Norm norm, double offset, double spread) {
  constexpr int64_t kWidth = 192;
  Layers net;
  const Shape shape{new_symbol(net.b, "batch", 0, 64, 2), new_symbol(net.b, "length", 1, 512, 75), 40};
  Val x = net.linear(net.input("x", shape), kWidth) + (net.random({kWidth}, spread) + offset);
  const auto normalized = [&](Val rows) {
    const Val deviation = norm == Norm::kAfter ? rows - mean(rows, {2}) : rows;
    const Val scaled =
        deviation * map(Fn::kRsqrt, mean(deviation * deviation, {2}) + 1e-12) * net.random({kWidth}, 3);
    return norm == Norm::kAfter ? scaled + net.random({kWidth}) : scaled;
  };
  for (int block = 0; block < 2; ++block) {
    const Val y = normalized(x);
    const Val hidden = silu(net.dense(y, 264));
    x = norm == Norm::kAfter ? net.dense(hidden, kWidth) + y
                             : net.linear(hidden * net.dense(y, 264), kWidth) + x;
  }
  return net.finish(x);
}

Graph wide_normalized_layers() {
  constexpr int64_t kWidth = 1672;
  Layers net;
  const Val rows = net.dense(net.input("x", {150, 264}), kWidth);
  return net.finish(
      net.dense(rows * map(Fn::kRsqrt, mean(rows * rows, {1}) + 1e-12) * net.random({kWidth}), 72));
}

Graph gated_layer(int64_t width) {
  Layers net;
  const Val x = net.input("x", {new_symbol(net.b, "rows", 0, 4096, 150), 136});
  const Val gate = silu(net.dense(x, width));
  return net.finish(gate * net.dense(x, width));
}

Graph rotary_attention() {
  constexpr int64_t kHead = 64;
  Layers net;
  const Dim batch = new_symbol(net.b, "batch", 0, 8, 2);
  const Dim length = new_symbol(net.b, "length", 1, 200, 70);
  const Val x = net.input("x", {batch, length, 72});
  const Val angles = net.random({200, kHead}, 3);
  const Val cosines = slice(net.b.fold(map(Fn::kCos, angles)), 0, 0, length);
  const Val sines = slice(net.b.fold(map(Fn::kSin, angles)), 0, 0, length);
  const auto heads = [&] {
    return swap_axes(reshape(net.linear(x, 3 * kHead), {batch, length, 3, kHead}), 1, 2);
  };
  const auto rotated = [&](Val y) {
    return y * cosines + concat({-slice(y, 3, kHead / 2, kHead / 2), slice(y, 3, 0, kHead / 2)}, 3) * sines;
  };
  const Val q = rotated(heads());
  const Val k = rotated(heads());
  return net.finish(matmul(softmax(matmul(q, swap_axes(k, 2, 3)) * 0.125, {3}), heads()));
}

Graph squeeze_excite(int64_t channels, int64_t hidden) {
  Layers net;
  const Shape shape{new_symbol(net.b, "batch", 0, 64, 3), 8, new_symbol(net.b, "height", 1, 128, 19),
                    new_symbol(net.b, "width", 1, 128, 23)};
  const Val x = silu(net.convolve(net.input("x", shape), channels));
  const Val gates = map(Fn::kSigmoid, net.convolve(silu(net.convolve(mean(x, {2, 3}), hidden)), channels));
  return net.finish(net.convolve(x * gates + x, 8));
}

Graph projected_block(const ConvShape& last) {
  Layers net;
  const Val x = net.input("x", {new_symbol(net.b, "batch", 0, 256, 3), 72, 19, 17});
  const Val inner = silu(net.convolve(x, last.channels, 3, last.stride));
  const Val own = net.convolve(inner, last.filters, last.kernel);
  return net.finish(
      move_axis(net.convolve(silu(own + net.convolve(x, last.filters, 1, last.stride)), 16), 1, 3));
}

Graph convolutions_in_a_row(const ConvShape& first, int64_t filters, int64_t batch) {
  Layers net;
  const Val x = net.input("x", {new_symbol(net.b, "batch", 0, 256, batch), first.channels, 19, 17});
  Val y = net.convolve(x, first.filters, first.kernel, first.stride);
  if (first.kernel == 1) y = y + move_axis(net.input("residual", move_axis(y, 1, 3).shape()), 3, 1);
  y = maximum(y, scalar_like(y, 0));
  const Val z = net.convolve(y, filters);
  if (first.kernel == 1) net.b.add_output("beside", net.convolve(y, 8, 3));
  return net.finish(move_axis(silu(z), 1, 3));
}

Graph normalized_convolution(int64_t filters, int64_t groups, double offset) {
  Layers net;
  const Val image =
      net.input("x", {new_symbol(net.b, "batch", 0, 8, 2), 32, new_symbol(net.b, "height", 1, 128, 19),
                      new_symbol(net.b, "width", 1, 128, 17)});
  const Val x = net.convolve(image, filters, 3) + offset;
  const Val grouped = reshape(x, {x.dim(0), groups, x.dim(2) * x.dim(3) * (filters / groups)});
  return net.finish(
      move_axis(net.convolve(silu(reshape(normalize(grouped, {{2}, 1e-5}), x.shape())), 16), 1, 3));
}

}  // namespace castiron::test
