#include "compiler/real_layers.h"

#include <cmath>
#include <random>

#include "base/numeric.h"
#include "compiler/networks.h"

namespace castiron::test {
namespace {

class LayerMaker {
 public:
  explicit LayerMaker(unsigned seed) : engine_(seed) {}

  int64_t one_of(std::initializer_list<int64_t> choices) {
    return choices.begin()[engine_() % choices.size()];
  }
  bool one_in(unsigned count) { return engine_() % count == 0; }

  // Fixed half of the time. The second run takes a dynamic one at about a third.
  Dim extent(const std::string& name, int64_t tuned, int64_t least = 1) {
    if (one_in(2)) return tuned;
    other_run_[name] = std::max(least, tuned / 3 + 1);
    return new_symbol(b, name, least, one_in(2) ? kUnbounded : 4 * tuned, tuned);
  }

  // An extent of its own, which equals `extent` in the first run and is 1 in the second.
  Dim broadcast_at_run_time(const std::string& name, const Dim& extent) {
    other_run_[name] = 1;
    return new_symbol(b, name, 1, 64, extent.opt());
  }

  // The result of an earlier layer, so that it is stored in the plan's precision and kernels read it in
  // place.
  Val activation(const Shape& shape) {
    return map(Fn::kTanh, b.input("x" + std::to_string(inputs_++), {DType::kF32, shape}));
  }

  // An activation of this shape, as it is stored or seen through a transpose or a slice.
  Val operand(Shape shape) {
    const int last = count_of(shape) - 1;
    const Dim columns = shape[last];
    switch (engine_() % 6) {
      case 0: std::swap(shape[last], shape[last - 1]); return swap_axes(activation(shape), -1, -2);
      case 1: std::swap(shape[0], shape[last - 1]); return swap_axes(activation(shape), 0, -2);
      case 2: {
        if (!columns.is_constant()) break;
        const int64_t start = one_of({3, 8, 64});
        shape[last] = columns + 2 * start;
        return slice(stored(shape), -1, start, columns);
      }
      case 3: {
        const Dim rows = shape[last - 1];
        if (!rows.is_constant()) break;
        shape[last - 1] = 2 * rows;
        return slice(stored(shape), -2, 1, rows, 2);
      }
      default: break;
    }
    return activation(shape);
  }

  Val dense(Val x, int64_t columns) {
    const int64_t depth = x.dim(-1).value();
    return matmul(x, random_weights(b, {depth, columns}, 1 / std::sqrt(depth))) +
           random_weights(b, {columns}, 0.5);
  }

  Val convolve(Val x, int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1,
               int64_t dilation = 1) {
    const int axes = x.rank() - 2;
    std::vector<int64_t> shape{filters, x.dim(1).value() / groups};
    shape.resize(x.rank(), size);
    const Val weights = random_weights(
        b, shape, std::sqrt(static_cast<double>(filters) / static_cast<double>(element_count(shape))));
    const Shape padding(axes, size / 2 * dilation);
    std::vector<int64_t> per_channel(axes + 1, 1);
    per_channel[0] = filters;
    return conv(x, weights,
                {std::vector(axes, stride), std::vector(axes, dilation), padding, padding, groups}) +
           random_weights(b, per_channel, 0.5);
  }

  Val activated(Val x) {
    switch (engine_() % 4) {
      case 0: return maximum(x, 0);
      case 1: return map(Fn::kGelu, x);
      case 2: return x * map(Fn::kSigmoid, x);
      default: return x;
    }
  }

  // q, k and v are [batch, heads, tokens, size].
  Val attend(Val q, Val k, Val v) {
    Val scores = matmul(q, swap_axes(k, 2, 3)) * (2 / std::sqrt(q.dim(3).value()));
    const Dim queries = q.dim(2);
    const Dim keys = k.dim(2);
    switch (engine_() % 4) {
      case 0: scores = scores + activation({q.dim(1), queries, keys}); break;
      case 1:
        scores =
            select(less_equal(iota(b, keys), iota(b, queries, 0, 2)), scores, scalar_like(scores, -HUGE_VAL));
        break;
      case 2:
        scores = select(b.input("keep", {DType::kBool, {q.dim(0), 1, 1, keys}}), scores,
                        scalar_like(scores, -1e4));
        break;
      default: break;
    }
    return matmul(softmax(scores, {3}), v);
  }

  RealLayer finish(Val result) {
    b.add_output("y", result);
    RealLayer layer{b.finish(), {{}}};
    if (!other_run_.empty()) layer.runs.push_back(other_run_);
    return layer;
  }

  Builder b;

 private:
  // A slice of an elementwise result would be computed alone, but a scan's result is stored whole.
  Val stored(const Shape& shape) { return squeeze(scan(Fn::kMax, unsqueeze(activation(shape), 0), 0), 0); }

  std::mt19937 engine_;
  std::map<std::string, int64_t> other_run_;
  int inputs_ = 0;
};

Val transformer_block(LayerMaker& maker, const Dim& length) {
  const int64_t heads = maker.one_of({1, 3, 5, 8});
  const int64_t size = maker.one_of({40, 64, 80, 128, 160});
  const int64_t width = heads * size;
  const Val x = maker.b.input("x", {DType::kF32, {2, length, width}});
  const Val normed = normalize(x, {{2}, 1e-5, maker.one_in(2)});
  const auto project = [&] {
    return swap_axes(reshape(maker.dense(normed, width) * 0.5, {2, length, heads, size}), 1, 2);
  };
  const Val q = project();
  const Val k = project();
  const Val mixed =
      x + maker.dense(reshape(swap_axes(maker.attend(q, k, project()), 1, 2), x.shape()), width);
  return mixed + maker.dense(map(Fn::kGelu, maker.dense(normalize(mixed, {{2}, 1e-5}), 2 * width)), width);
}

Val bottleneck(LayerMaker& maker, const Dim& length) {
  const int64_t channels = maker.one_of({24, 40, 64, 112});
  const int64_t inner = channels * maker.one_of({1, 3, 4});
  const Val image = maker.b.input("x", {DType::kF32, {2, 3, 30, length}});
  const Val x = maximum(maker.convolve(image, channels, maker.one_of({3, 7}), 2), 0);
  const Val wide = maker.activated(maker.convolve(x, inner, 1));
  const Val mixed = maker.activated(maker.convolve(wide, inner, 3, 1, maker.one_of({1, 8, inner})));
  const Val gate = map(Fn::kSigmoid, maker.convolve(mean(mixed, {2, 3}), inner, 1));
  return concat({x + maker.convolve(mixed * gate, channels, 1), x}, 1);
}

}  // namespace

RealLayer real_dense(unsigned seed) {
  LayerMaker maker(seed);
  const Dim rows = maker.extent("rows", maker.one_of({1, 7, 77, 197, 256, 577}));
  const int64_t batch = maker.one_of({1, 2, 3});
  const Val x = maker.operand({batch, rows, maker.one_of({24, 77, 160, 320, 513, 768, 1280})});
  const Val y = maker.activated(maker.dense(x, maker.one_of({1, 10, 77, 160, 384, 1000, 1280})));
  return maker.finish(maker.one_in(2) ? y + maker.activation(y.shape()) : y);
}

RealLayer real_batched_gemm(unsigned seed) {
  LayerMaker maker(seed);
  const Dim batch = maker.extent("batch", maker.one_of({2, 3}));
  const int64_t heads = maker.one_of({1, 3, 8});
  const Dim rows = maker.extent("rows", maker.one_of({1, 49, 77, 256, 300}));
  const Dim depth = maker.extent("depth", maker.one_of({21, 40, 77, 160, 197, 256}));
  const int64_t columns = maker.one_of({17, 64, 77, 160, 257});
  const Val a = maker.operand({batch, heads, rows, depth});
  const Dim other = maker.one_in(3) ? maker.broadcast_at_run_time("shared", batch) : batch;
  const Val y = matmul(a, maker.operand({other, maker.one_in(4) ? 1 : heads, depth, columns}));
  return maker.finish(maker.one_in(2) ? swap_axes(y, 1, 2) : y);
}

RealLayer real_attention(unsigned seed) {
  LayerMaker maker(seed);
  const Dim batch = maker.extent("batch", maker.one_of({2, 3}));
  const int64_t heads = maker.one_of({1, 3, 5, 8, 12});
  const int64_t size = maker.one_of({20, 32, 40, 64, 64, 72, 80, 96, 128, 160, 256});
  const Dim queries = maker.extent("queries", maker.one_of({1, 49, 197, 256, 321}));
  const Dim keys = maker.one_in(2) ? queries : maker.extent("keys", maker.one_of({7, 77, 128, 300, 577}));
  const Dim key_batch = maker.one_in(3) ? maker.broadcast_at_run_time("key_batch", batch) : batch;
  const Dim key_heads = maker.one_in(5)   ? maker.broadcast_at_run_time("key_heads", heads)
                        : maker.one_in(5) ? 1
                                          : heads;
  const Val q = maker.operand({batch, heads, queries, size});
  const Val k = maker.operand({key_batch, key_heads, keys, size});
  const Val y = maker.attend(q, k, maker.operand({key_batch, key_heads, keys, size}));
  return maker.finish(reshape(swap_axes(y, 1, 2), {y.dim(0), queries, y.dim(1) * size}));
}

RealLayer real_convolution(unsigned seed) {
  LayerMaker maker(seed);
  const int64_t axes = maker.one_of({1, 2, 2, 2, 2, 3});
  const int64_t channels = axes == 3 ? maker.one_of({1, 12, 32}) : maker.one_of({1, 3, 24, 64, 80, 130, 256});
  Shape shape{maker.extent("batch", maker.one_of({1, 2, 3})), channels};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t side = axes == 1   ? maker.one_of({333, 1500})
                         : axes == 2 ? maker.one_of({7, 14, 19, 33})
                                     : 9;
    shape.push_back(maker.extent("side" + std::to_string(axis), side));
  }
  const int64_t groups = maker.one_in(4) ? channels : channels % 8 == 0 && maker.one_in(4) ? 8 : 1;
  const int64_t filters = groups > 1 ? channels : maker.one_of({3, 21, 32, 96, 255});
  const int64_t size = axes == 3 ? 3 : maker.one_of({1, 3, 3, 5, 7});
  const int64_t stride = maker.one_of({1, 1, 2});
  const int64_t dilation = maker.one_of({1, 1, 1, 2});
  const Val y =
      maker.activated(maker.convolve(maker.activation(shape), filters, size, stride, groups, dilation));
  return maker.finish(maker.one_in(2) ? y + maker.activation(y.shape()) : y);
}

RealLayer real_reduction(unsigned seed) {
  LayerMaker maker(seed);
  const int64_t batch = maker.one_of({1, 3});
  const Dim rows = maker.extent("rows", maker.one_of({5, 77, 197, 1025}), 3);
  const Val x = maker.operand({batch, rows, maker.extent("width", maker.one_of({7, 77, 320, 768, 1001}), 3)});
  const std::vector<int> axes =
      maker.one_in(3) ? std::vector{1, 2} : std::vector{static_cast<int>(maker.one_of({1, 2}))};
  switch (maker.one_of({0, 1, 2, 3})) {
    case 0: return maker.finish(maker.activated(normalize(x, {axes, 1e-2})));
    case 1: return maker.finish(softmax(x * 4, axes));
    case 2: return maker.finish(mean(x * x, axes));
    default: return maker.finish(reduce(Fn::kMax, window(x, {{1, 3, 2, 1}, {2, 3, 2, 1}}), {3, 4}));
  }
}

RealLayer real_int8_layer(unsigned seed) {
  LayerMaker maker(seed);
  const DType dtype = maker.one_in(2) ? DType::kU8 : DType::kI8;
  const int64_t depth = maker.one_of({3, 24, 77, 160, 320});
  const int64_t columns = maker.one_of({10, 77, 160, 384});
  if (maker.one_in(2))
    return {integer_dense_layer(maker.one_of({1, 77, 577}), 4 * depth, columns, dtype), {{}, {{"rows", 50}}}};
  const int64_t size = maker.one_of({1, 3, 5});
  const int64_t stride = maker.one_of({1, 2});
  const ConvShape shape = maker.one_in(4) ? ConvShape{depth, depth, size, stride, 1, depth}
                                          : ConvShape{depth, columns, size, stride};
  return {integer_conv_layer(shape, dtype), {{}, {{"batch", 1}, {"height", 33}, {"width", 19}}}};
}

Graph real_network(unsigned seed, const Symbol& length) {
  LayerMaker maker(seed);
  const Dim extent = maker.b.symbols().add(length);
  return maker.finish(seed % 2 == 0 ? transformer_block(maker, extent) : bottleneck(maker, extent)).graph;
}

}  // namespace castiron::test
