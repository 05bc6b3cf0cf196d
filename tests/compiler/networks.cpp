#include "compiler/networks.h"

#include <cmath>

#include "frontends/lowerings/recurrence.h"
#include "frontends/lowerings/shapes.h"
#include "ir/quantized.h"

namespace castiron::test {
namespace {

Val images(Builder& b, const ConvShape& shape) {
  const Dim batch = new_symbol(b, "batch", 0, 8, 2);
  const Dim height = new_symbol(b, "height", 8, 64, 13);
  return b.input("x", {DType::kF32, {batch, shape.channels, height, new_symbol(b, "width", 8, 64, 18)}});
}

op::Conv attributes_of(const ConvShape& shape) {
  const int64_t pad = shape.kernel / 2;
  return {{shape.stride, shape.stride}, {shape.dilation, 1}, {pad, pad / 2}, {pad / 2, pad}, shape.groups};
}

Tensor random_bytes(std::vector<int64_t> shape) {
  return converted(random_tensor(DType::kU8, std::move(shape), 5, 256), DType::kI8);
}

}  // namespace

Graph dense_layer(int64_t size_m, int64_t size_k, int64_t size_n) {
  Builder b;
  const Dim count = new_symbol(b, "rows", 0, kUnbounded, size_m);
  const Val x = b.input("x", {DType::kF32, {count, size_k}});
  const Val residual = b.input("residual", {DType::kF32, {count, size_n}});
  const Val product = matmul(x, random_weights(b, {size_k, size_n}, 1 / std::sqrt(size_k)));
  b.add_output("y", map(Fn::kGelu, product + random_weights(b, {size_n})) + residual);
  return b.finish();
}

Graph conv_layer(const ConvShape& shape) {
  Builder b;
  const Val x = images(b, shape);
  const int64_t depth = shape.channels / shape.groups;
  const Val w = random_weights(b, {shape.filters, depth, shape.kernel, shape.kernel},
                               1 / std::sqrt(depth * shape.kernel * shape.kernel));
  const Val y = conv(x, w, attributes_of(shape));
  b.add_output("y", maximum(y + random_weights(b, {shape.filters, 1, 1}), 0));
  return b.finish();
}

Graph residual_block(int64_t largest_batch) {
  constexpr int64_t kChannels = 32;
  Builder b;
  const auto layer = [&](Val x, int64_t size) {
    const int64_t pad = size / 2;
    const Val w =
        random_weights(b, {kChannels, kChannels, size, size}, 2 / std::sqrt(kChannels * size * size));
    return conv(x, w, {{1, 1}, {1, 1}, {pad, pad}, {pad, pad}, 1}) + random_weights(b, {kChannels, 1, 1});
  };
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "batch", 1, largest_batch, 2), kChannels, 10, 12}});
  const Val first = maximum(layer(x, 1), 0);
  b.add_output("y", layer(maximum(layer(maximum(layer(first, 3), 0), 1) + first, 0), 1));
  return b.finish();
}

Graph integer_dense_layer(int64_t size_m, int64_t size_k, int64_t size_n, DType dtype) {
  Builder b;
  const Dim count = new_symbol(b, "rows", 0, kUnbounded, size_m);
  const Quantized x = quantize(b.input("x", {DType::kF32, {count, size_k}}), 1.0 / 64, 0, dtype);
  const Quantized residual =
      quantize(b.input("residual", {DType::kF32, {count, size_n}}), 1.0 / 32, 0, dtype);
  std::vector<double> scales;
  for (int column = 0; column < size_n; ++column) scales.push_back(1.0 / (1024 << column % 3));
  const Val product = quantized_gemm(op::MatMul{}, x, {random_bytes({size_k, size_n}), scales});
  b.add_output("y", quantize(product + dequantize(residual), 1.0 / 32, 0, dtype).steps);
  b.add_output("residual_steps", residual.steps);
  return b.finish();
}

Graph integer_conv_layer(const ConvShape& shape, DType dtype) {
  Builder b;
  const Quantized x = quantize(images(b, shape), 1.0 / 64, 0, dtype);
  const Tensor w = random_bytes({shape.filters, shape.channels / shape.groups, shape.kernel, shape.kernel});
  b.add_output("y", integer_gemm(attributes_of(shape), x, {w}, DType::kI32));
  return b.finish();
}

Graph batched_gemm(int64_t size_m, int64_t size_k, int64_t size_n, bool transposed) {
  Builder b;
  const Dim batch = new_symbol(b, "batch", 0, 8, 2);
  const Val left = b.input("a", {DType::kF32, {batch, 3, size_m, size_k}});
  const Val right = b.input(
      "b", {DType::kF32, transposed ? Shape{batch, 3, size_n, size_k} : Shape{batch, 3, size_k, size_n}});
  const Val stored = map(Fn::kTanh, right);
  b.add_output("y", matmul(left, transposed ? swap_axes(stored, 2, 3) : stored));
  return b.finish();
}

Graph attention_layer(int64_t head_size, Mask mask, std::optional<int64_t> length) {
  constexpr int64_t kHeads = 3;
  Builder b;
  const Dim batch = new_symbol(b, "batch", 1, 8, 2);
  const Dim count = length ? *length : new_symbol(b, "length", 1, 512, 150);
  const Val packed = map(Fn::kTanh, b.input("qkv", {DType::kF32, {batch, count, 3, kHeads, head_size}})) * 2;
  const auto part = [&](int index) { return swap_axes(squeeze(slice(packed, 2, index, 1), 2), 1, 2); };
  Val bias;
  if (mask == Mask::kPadding) {
    bias = select(b.input("keep", {DType::kBool, {batch, 1, 1, count}}), b.scalar(0, DType::kF32),
                  b.scalar(-3.4e38, DType::kF32));
  } else if (mask == Mask::kCausal) {
    // The first row is masked entirely.
    bias = select(less(iota(b, count, 1, 2), iota(b, count, 0, 2)), b.scalar(0, DType::kF32),
                  b.scalar(-HUGE_VAL, DType::kF32));
  } else if (mask == Mask::kWindow) {
    bias = select(less_equal(map(Fn::kAbs, iota(b, count, 0, 2) - iota(b, count, 1, 2)), 70),
                  b.scalar(0, DType::kF32), b.scalar(-1e9, DType::kF32));
  } else if (mask == Mask::kCausalAndPadding) {
    const Val key = iota(b, count, 3, 4);
    const Val start = b.input("start", {DType::kI64, {batch, 1, 1, 1}}) * 50;
    bias = select(less_equal(key, iota(b, count, 2, 4)) & less_equal(start, key), b.scalar(0, DType::kF32),
                  b.scalar(-3.4e38, DType::kF32));
  } else if (mask == Mask::kPositions) {
    const Val rows = b.input("rows", {DType::kF32, {batch, kHeads, count, floor_div(count, 16), 1}});
    const Val columns = b.input("columns", {DType::kF16, {batch, kHeads, count, 1, 16}});
    bias = reshape(rows + cast(columns, DType::kF32), {batch, kHeads, count, count});
  }
  const Val heads = attention(part(0), part(1), part(2), bias, {1 / std::sqrt(head_size), true});
  b.add_output("y", reshape(swap_axes(heads, 1, 2), {batch, count, kHeads * head_size}));
  return b.finish();
}

Graph conv_layer_of_rank(int spatial, const ConvShape& shape) {
  Builder b;
  Shape extents{new_symbol(b, "batch", 1, 4, 2), shape.channels};
  std::vector<int64_t> kernel{shape.filters, shape.channels / shape.groups};
  op::Conv attributes{.groups = shape.groups};
  for (int axis = 0; axis < spatial; ++axis) {
    extents.push_back(
        new_symbol(b, "side" + std::to_string(axis), 5, 2000, spatial == 1 ? 700 : 5 + 6 * axis));
    kernel.push_back(shape.kernel);
    attributes.strides.push_back(shape.stride);
    attributes.dilations.push_back(axis == 0 ? shape.dilation : 1);
    attributes.before.emplace_back(shape.kernel / 2 * attributes.dilations.back());
    attributes.after.emplace_back(axis == 1 ? 0 : attributes.before.back());
  }
  const Val w = random_weights(b, kernel, 1 / std::sqrt(kernel[1] * std::pow(shape.kernel, spatial)));
  const Val y = conv(b.input("x", {DType::kF32, extents}), w, attributes);
  b.add_output("y", maximum(y + along(random_weights(b, {shape.filters}), 1, y.rank()), 0));
  return b.finish();
}

Graph grouped_attention(const HeadsShape& shape) {
  Builder b;
  const Dim queries = new_symbol(b, "queries", 1, 512, 140);
  const Dim length = new_symbol(b, "length", 0, 1024, 200);
  const auto heads = [&](const std::string& name, int64_t count, const Dim& rows, int64_t size) {
    return repeat_each(map(Fn::kTanh, b.input(name, {DType::kF32, {2, count, rows, size}})), 1,
                       shape.heads / count);
  };
  const Val q = heads("q", shape.heads, queries, shape.key_size);
  Val scores = matmul(q, swap_axes(heads("k", shape.key_heads, length, shape.key_size), 2, 3)) *
               (4 / std::sqrt(shape.key_size));
  if (shape.soft_cap) scores = map(Fn::kTanh, scores / *shape.soft_cap) * *shape.soft_cap;
  const Val is_visible =
      less_equal(iota(b, length, 3, 4), iota(b, queries, 2, 4) + b.dim_value(length - queries));
  const Val weights = softmax(select(is_visible, scores, scalar_like(q, -HUGE_VAL)), {3});
  b.add_output("y", matmul(select(map(Fn::kIsNan, weights), scalar_like(q, 0), weights),
                           heads("v", shape.key_heads, length, shape.value_size)));
  return b.finish();
}

Graph group_norm_layer(int64_t channels, int64_t groups) {
  Builder b;
  const Val image = images(b, {.channels = 8});
  const Val x = conv(image, random_weights(b, {channels, 8, 1, 1}), {{1, 1}, {1, 1}, {0, 0}, {0, 0}}) + 3;
  const Val grouped = reshape(x, {x.dim(0), groups, x.dim(2) * x.dim(3) * (channels / groups)});
  const Val y = reshape(normalize(grouped, {{2}, 1e-5}), x.shape()) * random_weights(b, {channels, 1, 1});
  b.add_output("y", conv(y, random_weights(b, {8, channels, 1, 1}), {{1, 1}, {1, 1}, {0, 0}, {0, 0}}));
  return b.finish();
}

Graph recurrent_layer(Cell cell, int64_t units) {
  const int64_t gates = cell == Cell::kRnn ? 1 : cell == Cell::kGru ? 3 : 4;
  Builder b;
  const Dim batch = new_symbol(b, "batch", 1, 32, 11);
  const Val inputs = b.input("x", {DType::kF32, {new_symbol(b, "steps", 0, 64, 7), batch, gates * units}});
  const Val first = b.input("first", {DType::kF32, {batch, units}});
  const Val lengths = b.input("lengths", {DType::kI64, {batch}}) + 5;
  for (const bool backwards : {false, true}) {
    const Val weights = random_weights(b, {units, gates * units}, (backwards ? 1 : 1.5) / std::sqrt(units));
    const auto step = [&](Nested& body, Val input, const std::vector<Val>& last) -> std::vector<Val> {
      const Val recalled = matmul(last[0], body.capture(weights));
      const auto part = [&](Val all, int number) { return slice(all, 1, number * units, units); };
      const auto gate = [&](int number) { return map(Fn::kSigmoid, part(input + recalled, number)); };
      if (cell == Cell::kRnn) return {map(Fn::kTanh, input + recalled)};
      if (cell == Cell::kGru)
        return {gate(0) * last[0] +
                (1 - gate(0)) * map(Fn::kTanh, part(input, 2) + gate(1) * part(recalled, 2))};
      const Val memory = gate(2) * last[1] + gate(0) * map(Fn::kTanh, part(input + recalled, 3));
      return {gate(1) * map(Fn::kTanh, memory), memory};
    };
    const Recurrence result = run_recurrence(inputs, std::vector(cell == Cell::kLstm ? 2 : 1, first),
                                             backwards ? lengths : Val(), backwards, step);
    b.add_output(backwards ? "backwards" : "forwards", result.outputs);
    b.add_output(backwards ? "last_backwards" : "last_forwards", result.states.back());
  }
  return b.finish();
}

Graph reductions(const Dim& width) {
  Builder b;
  const Dim columns = width == 0 ? new_symbol(b, "width", 1, 4096, 200) : width;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "rows", 3, 4096, 700), columns}});
  b.add_output("norm", normalize(x, {{1}, 1e-5}) * cast(iota(b, columns), DType::kF32));
  b.add_output("softmax", softmax(x, {1}));
  b.add_output("pool",
               reduce(Fn::kMax,
                      window(pad(x, {1, 0}, {1, 0}, b.scalar(-HUGE_VAL, DType::kF32)), {{0, 3, 2, 1}}), {2}));
  b.add_output("sums", reduce(Fn::kAdd, x, {0}));
  b.add_output("transposed", swap_axes(x, 0, 1) + 1);
  return b.finish();
}

}  // namespace castiron::test
