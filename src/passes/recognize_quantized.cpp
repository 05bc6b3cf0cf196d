#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/quantized.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// Beyond this, a sum of 8-bit products may not fit int32.
constexpr int64_t kDeepest = (int64_t{1} << 31) / (255 * 255);

// The float8 values that `x` holds in a wider type, as ONNX's importer keeps them.
Val as_float8(Val x, int depth = 0) {
  if (x.node().is_view() && depth < kMostSteps) {
    const Op view = x.node().op;
    const Val inner = as_float8(x.operand(0), depth + 1);
    return inner ? x.builder().add(view, {inner}) : Val();
  }
  if (x.node().is_map(Fn::kCast) && x.operand(0).dtype() == DType::kF8) return x.operand(0);
  const auto* constant = x.node().as<op::Constant>();
  const bool has_codes = constant != nullptr && constant->weight.codes() &&
                         constant->weight.codes()->type_name == "float8e4m3fn" && !constant->weight.scales();
  return has_codes ? saturate(cast(x, DType::kF32), DType::kF8) : Val();
}

bool is_all_zero(Val x) {
  return x.builder().is_constant(x) &&
         std::ranges::all_of(to_doubles(x.builder().compute(x)), [](double each) { return each == 0; });
}

// `x` as (cast(steps) - zero) * scale, with all three at its shape: a Dequantize, or the same spelled out, as
// integer convolutions have it. The scale and the zero may be empty.
std::optional<Quantized> split(Val x) {
  Quantized parts;
  if (is_float_cast(x)) x = x.operand(0);
  if (const auto* kind = x.node().as_composite<op::Dequantize>()) {
    if (kind->block != 1 || x.operand(0).shape() != x.shape()) return std::nullopt;
    const auto parameter = [&](int operand) {
      return operand < count_of(x.node().inputs)
                 ? broadcast_to(cast(x.operand(operand), DType::kF32), x.shape())
                 : Val();
    };
    if (is_8_bit_integer(x.operand(0).dtype())) return Quantized{x.operand(0), parameter(1), parameter(2)};
    const Val steps = as_float8(x.operand(0));
    if (!steps || (x.node().inputs.size() > 2 && !is_all_zero(x.operand(2)))) return std::nullopt;
    return Quantized{steps, parameter(1)};
  }
  if (x.node().is_map(Fn::kMul) && x.dtype() == DType::kF32) {
    parts.scale = x.operand(1);
    x = x.operand(0);
  }
  if (x.node().is_map(Fn::kSub)) {
    parts.zero = x.operand(1);
    x = x.operand(0);
  }
  if (!x.node().is_map(Fn::kCast) || !is_8_bit_integer(x.operand(0).dtype())) return std::nullopt;
  parts.steps = x.operand(0);
  return x.dtype() == DType::kF32 || x.dtype() == DType::kI32 ? std::optional(parts) : std::nullopt;
}

Val only_element(Val x) {
  const Val source(x.builder(), skip_views(x).id());
  return product(source.shape()) == 1 ? reshape(source, {}) : Val();
}

std::optional<double> number_of(Val x) {
  const std::optional<Tensor> value = x.builder().constant_of(x);
  return value ? std::optional(to_doubles(*value)[0]) : std::nullopt;
}

bool is_step(double value, DType dtype) {
  const double least = dtype == DType::kI8 ? -128 : 0;
  return value == std::floor(value) && value >= least && value <= least + 255;
}

std::optional<Quantized> with_one_scale(const Quantized& parts) {
  const Quantized x{parts.steps,
                    parts.scale ? only_element(parts.scale) : parts.steps.builder().scalar(1, DType::kF32),
                    parts.zero ? only_element(parts.zero) : Val()};
  if (!x.scale || (parts.zero && !x.zero)) return std::nullopt;
  if (!x.zero) return x;
  const Expr source = skip_views(x.zero);
  const bool fits = (source.is(Fn::kCast) && source[0].dtype() == x.steps.dtype()) ||
                    is_step(number_of(x.zero).value_or(NAN), x.steps.dtype());
  return fits ? std::optional(x) : std::nullopt;
}

// Views, padding and max-pooling may as well be done on the steps.
std::optional<Quantized> as_activations(Val x, bool is_pooled = false, int depth = 0) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): new nodes move the old ones.
  const Node node = x.node();
  const bool pools = node.is<op::Reduce>() && node.as<op::Reduce>()->fn == Fn::kMax;
  if (!node.is_view() && !node.is<op::Pad>() && !pools) {
    const std::optional<Quantized> parts = split(x);
    return parts ? with_one_scale(*parts) : std::nullopt;
  }
  std::optional<Quantized> inner =
      depth < kMostSteps ? as_activations(x.operand(0), is_pooled || pools, depth + 1) : std::nullopt;
  if (!inner || (pools && number_of(inner->scale).value_or(0) <= 0)) return std::nullopt;
  Builder& builder = x.builder();
  const DType dtype = inner->steps.dtype();
  std::vector<Val> operands{inner->steps};
  if (node.is<op::Pad>()) {
    const std::optional<double> fill = number_of(x.operand(1));
    if (fill != 0 && (fill != -HUGE_VAL || !is_pooled)) return std::nullopt;
    operands.push_back(fill != 0     ? builder.constant(lowest_value(dtype))
                       : inner->zero ? cast(inner->zero, dtype)
                                     : builder.scalar(0, dtype));
  }
  inner->steps = builder.add(node.op, operands);
  return inner;
}

std::optional<Quantized> split_under_views(Val x, int depth = 0) {
  if (!x.node().is_view()) return split(x);
  const Op view = x.node().op;
  std::optional<Quantized> parts =
      depth < kMostSteps ? split_under_views(x.operand(0), depth + 1) : std::nullopt;
  if (!parts) return std::nullopt;
  for (Val* part : {&parts->steps, &parts->scale, &parts->zero}) {
    if (*part) *part = x.builder().add(view, {*part});
  }
  return parts;
}

// The one value of each column of a [depth, columns] matrix.
std::optional<std::vector<double>> by_column(Val matrix) {
  const Val first = slice(matrix, 0, 0, 1);
  Builder& builder = matrix.builder();
  if (!identical(builder.compute(broadcast_to(first, matrix.shape())), builder.compute(matrix)))
    return std::nullopt;
  return to_doubles(builder.compute(first));
}

std::string name_under(Expr steps) {
  while (steps.node().is_view() || steps.is<op::Map>()) steps = steps[0];
  return steps.is<op::Constant>() ? weight_of(steps).name() : "";
}

std::optional<QuantizedWeights> as_weights(Val w, bool is_conv) {
  Builder& builder = w.builder();
  const Shape whole = w.shape();
  if (!is_conv && w.node().is<op::Broadcast>()) w = w.operand(0);
  const Dim columns = is_conv ? whole.front() : whole.back();
  const Dim depth = is_conv ? product(std::span(whole).subspan(1)) : whole.end()[-2];
  const bool is_one_matrix =
      product(w.shape()) == depth * columns && w.dim(-1) == whole.back() && w.dim(-2) == whole.end()[-2];
  if (!builder.is_constant(w) || !is_one_matrix || depth * columns == 0 || depth.value() > kDeepest)
    return std::nullopt;
  const std::optional<Quantized> parts = split_under_views(w);
  if (!parts) return std::nullopt;
  const auto parameters = [&](Val part, double otherwise) {
    if (!part) return std::optional(std::vector(columns.value(), otherwise));
    return by_column(is_conv ? swap_axes(reshape(part, {columns, depth}), 0, 1)
                             : reshape(part, {depth, columns}));
  };
  const std::optional<std::vector<double>> scales = parameters(parts->scale, 1);
  const std::optional<std::vector<double>> zeros = parameters(parts->zero, 0);
  if (!scales || !zeros ||
      !std::ranges::all_of(*zeros, [&](double zero) { return is_step(zero, parts->steps.dtype()); }))
    return std::nullopt;
  const Val steps = is_conv ? parts->steps : reshape(parts->steps, {depth, columns});
  return QuantizedWeights{
      builder.compute(steps), *scales, {zeros->begin(), zeros->end()}, name_under(parts->steps)};
}

// Quantizers put a Dequantize and a Quantize of the same steps around pooling and views.
Val skip_round_trip(Rewriter& rewriter, const Node& node) {
  if (node.as_composite<op::Quantize>() == nullptr) return {};
  const std::vector<Val> operands = rewriter.operands(node);
  const std::optional<Quantized> x =
      operands[0].dtype() == DType::kF32 ? as_activations(operands[0]) : std::nullopt;
  if (!x || x->steps.dtype() != rewriter.source().type(node.outputs[0]).dtype) return {};
  const Expr rounding(*node.as<op::Composite>()->body, node.as<op::Composite>()->body->outputs[0].value);
  const std::optional<double> scale = number_of(x->scale);
  const std::optional<double> zero = x->zero ? number_of(x->zero) : 0;
  const bool is_same = rounding.is(Fn::kSaturate) && scale && zero && uniform_value(operands[1]) == scale &&
                       (operands.size() > 2 ? uniform_value(operands[2]) : 0) == zero;
  // Steps times an extreme scale would lose bits.
  return is_same && std::isnormal(static_cast<float>(*scale)) &&
                 std::isfinite(static_cast<float>(*scale * 256))
             ? x->steps
             : Val();
}

// All readers of some steps then take them in the type that an integer GEMM among them wants.
Val move_zero_point(Rewriter& rewriter, const Node& node) {
  if (node.as_composite<op::Dequantize>() == nullptr ||
      rewriter.builder().is_constant(rewriter[node.inputs[0]]))
    return {};
  const Val floats = rewriter.builder().add(node.op, rewriter.operands(node));
  const std::optional<Quantized> x = as_activations(floats);
  const Quantized plain = x ? with_plain_zero(*x) : Quantized();
  return x && plain.steps.dtype() != x->steps.dtype() ? cast(dequantize(plain), floats.dtype()) : floats;
}

bool rounds_to_float8(const Node& node) {
  const auto is_float8 = [](const Value& value) { return value.type.dtype == DType::kF8; };
  return node.as_composite<op::Quantize>() != nullptr &&
         std::ranges::any_of(node.as<op::Composite>()->body->values, is_float8);
}

Val show_float8(Rewriter& rewriter, const Node& node) {
  if (!rounds_to_float8(node)) return {};
  return inline_graph(rewriter.builder(), *node.as<op::Composite>()->body, rewriter.operands(node))[0];
}

Val to_8_bit_gemm(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::MatMul, op::Conv>()) return {};
  const DType dtype = rewriter[node.inputs[0]].dtype();
  const std::optional<Quantized> x = as_activations(rewriter[node.inputs[0]]);
  const std::optional<QuantizedWeights> w =
      x ? as_weights(rewriter[node.inputs[1]], node.is<op::Conv>()) : std::nullopt;
  if (!w || is_float(w->steps.dtype()) != is_float(x->steps.dtype())) return {};
  return dtype == DType::kI32 ? integer_gemm(node.op, *x, *w, dtype)
                              : cast(quantized_gemm(node.op, *x, *w), dtype);
}

}  // namespace

std::optional<Graph> recognize_quantized(const Graph& graph) {
  if (std::ranges::none_of(graph.values, [](const Value& value) { return is_8_bit(value.type.dtype); }) &&
      std::ranges::none_of(graph.nodes, rounds_to_float8))
    return std::nullopt;
  return rewrite(rewrite(rewrite(rewrite(graph, show_float8), skip_round_trip), move_zero_point),
                 to_8_bit_gemm);
}

}  // namespace castiron
