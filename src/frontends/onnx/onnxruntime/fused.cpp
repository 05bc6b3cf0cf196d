// The layers that ONNX Runtime's optimizers fuse. Taken apart again, they are the graph from before.
#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/convolution.h"
#include "frontends/onnx/operators/named_activations.h"

namespace castiron::onnx {
namespace {

Val plus(Val x, Val more) { return more ? x + more : x; }

Val last_axis_norm(const Call& call, Val x, Val scale, Val shift, bool centered = true) {
  const Val y = normalize(x, {{x.rank() - 1}, call.real("epsilon", 1e-12F), centered});
  return plus(y * cast(scale, y.dtype()), shift ? cast(shift, y.dtype()) : Val());
}

// The mean and the reciprocal of the deviation, which only training reads.
Items statistics(Val x, const std::vector<int>& axes, double epsilon, bool centered) {
  const Val average = centered ? mean(widened(x), axes) : mean(widened(x), axes) * 0;
  const Val distances = widened(x) - average;
  return {average, map(Fn::kRsqrt, mean(distances * distances, axes) + epsilon)};
}

// The bias is added first, so that it joins the GEMM that it came from.
Items skip_norm(const Call& call, bool centered) {
  const Val sum = plus(call[0], call.optional(centered ? 4 : 3)) + call[1];
  const Items moments = statistics(sum, {sum.rank() - 1}, call.real("epsilon", 1e-12F), centered);
  return {last_axis_norm(call, sum, call[2], centered ? call.optional(3) : Val(), centered), moments[0],
          moments[1], sum};
}

Items simplified_layer_norm(const Call& call) {
  const std::vector<int> axes =
      axis_range(normalize_axis(call.integer("axis", -1), call[0].rank()), call[0].rank());
  return {call.import_as("RMSNormalization", call.items())[0],
          statistics(call[0], axes, call.real("epsilon", 1e-5F), false)[1]};
}

enum EmbeddingInput : uint8_t {
  kWords,
  kSegments,
  kWordTable,
  kPositionTable,
  kSegmentTable,
  kGamma,
  kBeta,
  kTokenMask
};

// `parameter` gives a table or a vector of the norm as floats.
Items embed(const Call& call, Val positions, const std::function<Val(int input)>& parameter) {
  const Val words = call.tensor(kWords, 2);
  const auto rows = [&](int table, Val indices) { return gather(parameter(table), {indices}, 0, false); };
  Val sum = rows(kWordTable, words);
  if (call.has(kSegments)) sum = sum + rows(kSegmentTable, call.tensor(kSegments, 2));
  sum = sum + rows(kPositionTable, positions ? positions : iota(call.builder(), words.dim(1), 1, 2));
  const Val lengths =
      call.has(kTokenMask)
          ? flatten(reduce(Fn::kAdd, cast(equal(call.tensor(kTokenMask, 2), 1), DType::kI32), {1}))
          : full(call.builder(), {words.dim(0)}, 0, DType::kI32);
  const Val scale = parameter(kGamma);
  return {last_axis_norm(call, sum, scale, parameter(kBeta)), lengths, sum};
}

Items embed_layer_norm(const Call& call) {
  return embed(call, call.optional(kTokenMask + 1), [&](int input) { return call[input]; });
}

// The five tensors' scales follow the mask, and their zero points follow those.
Items quantized_embed_layer_norm(const Call& call) {
  constexpr int kToScale = kTokenMask + 1 - kWordTable;
  constexpr int kToZeroPoint = kToScale + 5;
  return embed(call, {}, [&](int input) {
    return call
        .import_as("DequantizeLinear", {call[input], call[input + kToScale], call[input + kToZeroPoint]})[0]
        .tensor;
  });
}

Items group_norm(const Call& call, bool has_skip) {
  const bool is_last = call.flag("channels_last", true);
  const auto channels_first = [&](Val x) { return is_last ? move_axis(x, -1, 1) : x; };
  const auto as_given = [&](Val x) { return is_last ? move_axis(x, 1, -1) : x; };
  Val x = channels_first(call.tensor(0, 4));
  if (has_skip && call.has(4)) x = x + along(call[4], 1, 4);
  if (has_skip)
    x = x + (call[3].rank() == 2 ? replace_axes(call[3], 2, 2, {1, 1}) : channels_first(call.tensor(3, 4)));
  const Dim groups = call.integer("groups");
  const Val grouped = reshape(x, {x.dim(0), groups, floor_div(x.dim(1), groups) * x.dim(2) * x.dim(3)});
  const auto by_channel = [&](int input) { return along(cast(call[input], x.dtype()), 1, 4); };
  const Val y = reshape(normalize(grouped, {{2}, call.real("epsilon", 1e-5F)}), x.shape()) * by_channel(1) +
                by_channel(2);
  return {as_given(call.flag("activation") ? y * map(Fn::kSigmoid, y) : y), as_given(x)};
}

Val bias_split_gelu(const Call& call) {
  const Val x = call[0] + call[1];
  const std::vector<Val> halves = split(x, x.rank() - 1, Shape(2, floor_div(x.dim(-1), 2)));
  return halves[0] * map(Fn::kGelu, halves[1]);
}

Val quick_gelu(const Call& call) {
  const double alpha = call.real("alpha", 1.702F);
  return call[0] * map(Fn::kSigmoid, alpha == 1 ? call[0] : call[0] * alpha);
}

Val activated(const Call& call, Val x, const std::vector<double>& parameters) {
  if (call.text("activation", "").empty()) return x;
  Activation activation = find_activation(call.text("activation"));
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  return activation(x);
}

Val fused_convolution(const Call& call, bool is_last) {
  const Val y =
      import_convolution(call, is_last ? move_axis(call[0], -1, 1) : call[0], call[1], call.optional(2));
  return activated(call, plus(is_last ? move_axis(y, 1, -1) : y, call.optional(3)),
                   call.reals("activation_params"));
}

// Unlike the fused one's, its weights are channels-last too.
Val channels_last_convolution(const Call& call) {
  const Val x = move_axis(call[0], -1, 1);
  return move_axis(import_convolution(call, x, move_axis(call[1], -1, 1), call.optional(2)), 1, -1);
}

Val fused_gemm(const Call& call) {
  const Activation defaults = find_activation(call.text("activation"));
  return activated(call, call.import_as("Gemm", call.items())[0].tensor,
                   {call.real("activation_alpha", defaults.alpha.value_or(0)),
                    call.real(call.has("activation_gamma") ? "activation_gamma" : "activation_beta",
                              defaults.beta.value_or(0))});
}

// With transBatch, the first axis is that of the rows.
Val fused_matmul(const Call& call) {
  const auto operand = [&](int input, std::string_view transposes, std::string_view batch_is_inner) {
    const Val x = call.flag(batch_is_inner) ? move_axis(call[input], 0, -2) : call[input];
    return call.flag(transposes) && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const Val a = operand(0, "transA", "transBatchA");
  const Val y = matmul(a, operand(1, "transB", "transBatchB"));
  return call.real("alpha", 1) == 1 ? y : y * call.real("alpha");
}

// The bias covers the softmax's axes, and of those before them either the first or the last.
Val bias_softmax(const Call& call) {
  const Val x = call[0];
  const int axis = normalize_axis(call.integer("axis", 1), x.rank());
  const Dim row = product(extents(x, axis, x.rank()));
  const Dim distinct = floor_div(product(call[1].shape()), row);
  const Dim repeats = floor_div(product(extents(x, 0, axis)), distinct);
  const bool is_inner = call.flag("is_inner_broadcast");
  const Val sum = reshape(x, is_inner ? Shape{distinct, repeats, row} : Shape{repeats, distinct, row}) +
                  reshape(call[1], is_inner ? Shape{distinct, 1, row} : Shape{distinct, row});
  return reshape(softmax(sum, {2}), x.shape());
}

Val image_scaler(const Call& call) {
  const Val y = call.tensor(0, 4) * call.real("scale", 1);
  return call.has("bias") ? y + along(call.vector("bias", y.dtype()), 1, 4) : y;
}

Val crop(const Call& call) {
  const Val x = call.tensor(0, 4);
  const std::vector<int64_t> border = call.integers("border", 4, 0);
  const Shape size = call.has("scale")
                         ? to_shape(call.integers("scale", 2, 0))
                         : Shape{x.dim(2) - border[1] - border[3], x.dim(3) - border[0] - border[2]};
  return python_slice(python_slice(x, 2, border[1], border[1] + size[0], 1), 3, border[0],
                      border[0] + size[1], 1);
}

Val with_parameters(const Call& call, std::string_view name) {
  const Activation function = find_activation(name);
  return function.apply(call[0], call.real("alpha", function.alpha), call.real("beta", function.beta));
}

}  // namespace

Operators ort_fused_operators() {
  return {
      {"BiasAdd", [](const Call& c) { return c[0] + c[1] + c[2]; }},
      {"BiasGelu", [](const Call& c) { return map(Fn::kGelu, c[0] + c[1]); }},
      {"BiasSoftmax", bias_softmax},
      {"BiasSplitGelu", bias_split_gelu},
      {"EmbedLayerNormalization", embed_layer_norm},
      {"FastGelu", [](const Call& c) { return map(Fn::kGeluTanh, plus(c[0], c.optional(1))); }},
      {"FusedConv", [](const Call& c) { return fused_convolution(c, false); }},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_matmul},
      {"Gelu", [](const Call& c) { return map(Fn::kGelu, c[0]); }},
      {"GemmFastGelu",
       [](const Call& c) { return map(Fn::kGeluTanh, plus(matmul(c[0], c[1]), c.optional(2))); }},
      {"GridSample", [](const Call& c) { return c.import_as("GridSample", c.items()); }},
      {"GroupNorm", [](const Call& c) { return group_norm(c, false); }},
      {"NhwcConv", channels_last_convolution},
      {"NhwcFusedConv", [](const Call& c) { return fused_convolution(c, true); }},
      {"QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"QuickGelu", quick_gelu},
      {"SkipGroupNorm", [](const Call& c) { return group_norm(c, true); }},
      {"SkipLayerNormalization", [](const Call& c) { return skip_norm(c, true); }},
      {"SkipSimplifiedLayerNormalization", [](const Call& c) { return skip_norm(c, false); }},
      {"TransposeMatMul", fused_matmul},
      {"Trilu", [](const Call& c) { return c.import_as("Trilu", c.items()); }},
  };
}

Operators ort_unprefixed_operators() {
  return {
      {"Affine", [](const Call& c) { return with_parameters(c, "Affine"); }},
      {"Crop", crop},
      {"DynamicSlice", [](const Call& c) { return c.import_as("Slice", c.items()); }},
      {"ImageScaler", image_scaler},
      {"MemcpyFromHost", [](const Call& c) { return c[0]; }},
      {"MemcpyToHost", [](const Call& c) { return c[0]; }},
      {"ParametricSoftplus", [](const Call& c) { return with_parameters(c, "ParametricSoftplus"); }},
      {"Scale", [](const Call& c) { return c[0] * c.real("scale", 1); }},
      {"ScaledTanh", [](const Call& c) { return with_parameters(c, "ScaledTanh"); }},
      {"SimplifiedLayerNormalization", simplified_layer_norm},
  };
}

}  // namespace castiron::onnx
