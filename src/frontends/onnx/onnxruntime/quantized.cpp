// The 8-bit layers of ONNX Runtime's quantizers. Most are a standard operator between a Dequantize and a
// Quantize, which is the form that the passes know.
#include "base/error.h"
#include "frontends/lowerings/quantization.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/quantization.h"
#include "frontends/onnx/operators/recurrent.h"

namespace castiron::onnx {
namespace {

// A quantized tensor is three inputs in a row: its steps, its scale and its zero point.
Val floats_at(const Call& call, int steps) {
  return dequantize(call[steps], {call.scalar(steps + 1), by_axis(call.optional(steps + 2), 0, 1)});
}

// The zero point follows the scale. Without one, the result has the type of input `like`.
Val steps_at(const Call& call, Val x, int scale, int like = 0) {
  const Val zero = by_axis(call.optional(scale + 1), 0, 1);
  const DType dtype = (zero ? zero : call[like]).dtype();
  if (!is_integer(dtype)) fail_invalid("its steps must be integers, not {}", name_of(dtype));
  return quantize(x, {call.scalar(scale), zero}, to_integers(finite_range(element_type(dtype)), dtype));
}

// Runs `layer`, which takes and gives channels first, in the node's own layout.
Val in_layout(bool channels_last, Val x, const std::function<Val(Val)>& layer) {
  return channels_last ? move_axis(layer(move_axis(x, -1, 1)), 1, -1) : layer(x);
}

Val around(const Call& call, std::string_view op_type) {
  const auto layer = [&](Val x) {
    return call.import_as(op_type, {x}, static_cast<int>(call.integer("opset", 13)))[0].tensor;
  };
  return steps_at(call, in_layout(call.flag("channels_last"), floats_at(call, 0), layer), 3);
}

template <Fn kFn>
Val of_two(const Call& call) {
  const Val first = floats_at(call, 0);
  return steps_at(call, map(kFn, first, floats_at(call, 3)), 6);
}

Val linear_concat(const Call& call) {
  std::vector<Val> parts{floats_at(call, 2)};
  for (int input = 5; input < call.input_count(); input += 3) parts.push_back(floats_at(call, input));
  return steps_at(call, concat(parts, call.integer("axis")), 0, 2);
}

Val linear_where(const Call& call) {
  const Val if_true = floats_at(call, 1);
  return steps_at(call, select(call[0], if_true, floats_at(call, 4)), 7, 1);
}

Val linear_convolution(const Call& call) {
  return in_layout(call.flag("channels_last"), call[0], [&](Val x) {
    Items inputs = call.items();
    inputs[0] = x;
    return call.import_as("QLinearConv", inputs)[0].tensor;
  });
}

Val channels_last_max_pool(const Call& call) {
  return in_layout(true, call[0], [&](Val x) { return call.import_as("MaxPool", {x})[0].tensor; });
}

// The bias is in steps of the product, with alpha.
Val quantized_gemm_layer(const Call& call) {
  enum Input : uint8_t { kA, kScaleA, kZeroA, kB, kScaleB, kZeroB, kBias, kScaleY };
  const Quantized a{swap_axes(call.tensor(kA, 2), 0, call.flag("transA") ? 1 : 0),
                    call.scalar(kScaleA) * call.real("alpha", 1), call.optional(kZeroA)};
  const Quantized b{swap_axes(call.tensor(kB, 2), 0, call.flag("transB") ? 1 : 0), call[kScaleB],
                    call.optional(kZeroB)};
  Val y = matmul_to_floats(a, b);
  if (call.has(kBias)) y = y + cast(call[kBias], y.dtype()) * (a.scale * by_axis(b.scale, 0, 1));
  return call.has(kScaleY) ? steps_at(call, y, kScaleY) : y;
}

Val dynamic_matmul(const Call& call) {
  const Val y = matmul_to_floats(quantize_dynamically(call[0]), {call[1], call[2], call.optional(3)});
  return call.has(4) ? y + call[4] : y;
}

Val integer_matmul_to_float(const Call& call) {
  const Val y = matmul_to_floats({call[0], call[2], call.optional(4)}, {call[1], call[3], call.optional(5)});
  return call.has(6) ? y + call[6] : y;
}

}  // namespace

Operators ort_quantized_operators() {
  return {
      {"DequantizeLinear", [](const Call& c) { return c.import_as("DequantizeLinear", c.items()); }},
      {"DynamicQuantizeLSTM", [](const Call& c) { return import_lstm(c, true); }},
      {"DynamicQuantizeMatMul", dynamic_matmul},
      {"MatMulIntegerToFloat", integer_matmul_to_float},
      {"NhwcMaxPool", channels_last_max_pool},
      {"QGemm", quantized_gemm_layer},
      {"QLinearAdd", of_two<Fn::kAdd>},
      {"QLinearAveragePool", [](const Call& c) { return around(c, "AveragePool"); }},
      {"QLinearConcat", linear_concat},
      {"QLinearConv", linear_convolution},
      {"QLinearGlobalAveragePool", [](const Call& c) { return around(c, "GlobalAveragePool"); }},
      {"QLinearLeakyRelu", [](const Call& c) { return around(c, "LeakyRelu"); }},
      {"QLinearMul", of_two<Fn::kMul>},
      {"QLinearReduceMean", [](const Call& c) { return around(c, "ReduceMean"); }},
      {"QLinearSigmoid", [](const Call& c) { return around(c, "Sigmoid"); }},
      {"QLinearSoftmax", [](const Call& c) { return around(c, "Softmax"); }},
      {"QLinearWhere", linear_where},
      {"QuantizeLinear", [](const Call& c) { return c.import_as("QuantizeLinear", c.items()); }},
  };
}

}  // namespace castiron::onnx
