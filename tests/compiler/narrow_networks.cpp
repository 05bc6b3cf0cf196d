#include "compiler/narrow_networks.h"

#include <cmath>

#include "ir/quantized.h"
#include "passes/pipeline.h"
#include "precision/prune.h"

namespace castiron::test {
namespace {

// From -2 to 2.
Tensor small_integers(std::vector<int64_t> shape, DType dtype) {
  Tensor values = converted(random_tensor(DType::kI32, std::move(shape), 5, 5), DType::kF32);
  for (float& value : values.values<float>()) value -= 2;
  return converted(values, dtype == DType::kF8 ? dtype : DType::kI8);
}

Quantized steps_of(Val x, DType dtype) {
  return dtype == DType::kF8 ? quantize(map(Fn::kRound, x), 1, 0, dtype) : quantize(x * 32, 1, 0, dtype);
}

// No output has the type float8. Reversed, it cannot join the kernel that stores it.
void add_steps(Builder& b, const std::string& name, Val steps) {
  if (steps.dtype() == DType::kF8)
    steps =
        cast(gather(steps, {b.dim_value(steps.dim(1) - 1) - iota(b, steps.dim(1))}, 1, false), DType::kF32);
  b.add_output(name, steps);
}

}  // namespace

Graph byte_layers(DType dtype, int64_t size_k, int64_t size_n, int64_t second_n, int64_t rows) {
  Builder b;
  const Dim count = new_symbol(b, "rows", 0, kUnbounded, rows);
  const auto layer = [&](const Quantized& x, int64_t columns) {
    std::vector<double> scales;
    for (int column = 0; column < columns; ++column)
      scales.push_back(1.0 / (dtype == DType::kF8 ? 1 << column % 2 : 8 << column % 3));
    return quantized_gemm(op::MatMul{}, x,
                          {small_integers({x.steps.dim(1).value(), columns}, dtype), scales});
  };
  const Quantized residual = steps_of(b.input("residual", {DType::kF32, {count, size_n}}), dtype);
  add_steps(b, "residual_steps", residual.steps);
  const Val sum =
      layer(steps_of(b.input("x", {DType::kF32, {count, size_k}}), dtype), size_n) + dequantize(residual);
  // In integers, the second GEMM's input has the other sign.
  const Quantized middle = dtype == DType::kF8
                               ? quantize(sum, 1, 0, dtype)
                               : quantize(sum, 1, 0, dtype == DType::kU8 ? DType::kI8 : DType::kU8);
  const Val last = quantize(layer(middle, second_n), 1, 0, dtype).steps;
  add_steps(b, "middle", middle.steps);
  add_steps(b, "y", last);
  return b.finish();
}

Graph float8_conv_layer(const ConvShape& shape) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "batch", 1, 8, 2), shape.channels, 13, 18}});
  const int64_t pad = shape.kernel / 2;
  const op::Conv attributes{
      {shape.stride, shape.stride}, {shape.dilation, 1}, {pad, pad / 2}, {pad / 2, pad}, shape.groups};
  const Tensor weights =
      small_integers({shape.filters, shape.channels / shape.groups, shape.kernel, shape.kernel}, DType::kF8);
  b.add_output("y", quantized_gemm(attributes, steps_of(x, DType::kF8),
                                   {weights, std::vector<double>(shape.filters, 0.5)}));
  return b.finish();
}

Graph half_residual_layer(int64_t size_m, int64_t size_k, int64_t size_n) {
  Builder b;
  const Dim count = new_symbol(b, "rows", 0, kUnbounded, size_m);
  const Val x = cast(b.input("x", {DType::kF16, {count, size_k}}), DType::kF32);
  const Val residual = cast(b.input("residual", {DType::kF16, {count, size_n}}), DType::kF32);
  const Val product = matmul(x, random_weights(b, {size_k, size_n}, 1 / std::sqrt(size_k)));
  b.add_output("y", cast(maximum(product + random_weights(b, {size_n}) + residual, 0), DType::kF16));
  return b.finish();
}

Graph float8_attention(int64_t head_size, bool is_causal) {
  Builder b;
  const Dim length = new_symbol(b, "length", 1, 512, 150);
  const auto input = [&](const std::string& name) {
    return b.input(name, {DType::kF32, {2, 3, length, head_size}});
  };
  const auto rounded = [](Val x, double scale) { return dequantize(quantize(x, scale, 0, DType::kF8)); };
  const Val q = rounded(input("q"), 1.0 / 32);
  // A few keys have most of the weight, so results differ widely.
  Val scores = matmul(q, swap_axes(rounded(input("k"), 1.0 / 16), 2, 3)) * (3 / std::sqrt(head_size));
  if (is_causal) {
    const Val positions = iota(b, length);
    scores = select(less(unsqueeze(positions, 1), positions), b.scalar(-HUGE_VAL, DType::kF32), scores);
  }
  const Val weights = softmax(scores, {3});
  b.add_output("y", matmul(weights, rounded(map(Fn::kAbs, input("v")), 1.0 / 64)));
  // As the nodes of an imported QuantizeLinear are.
  Graph graph = b.finish();
  for (Node& node : graph.nodes) node.quantizes = node.is_map(Fn::kSaturate);
  return graph;
}

Graph sparse(const Graph& graph) { return pruned(optimize(graph)); }

}  // namespace castiron::test
