#include "precision/quantizer.h"

#include "base/numeric.h"
#include "base/options/words.h"
#include "base/tensor_ops.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "precision/int8_layout.h"
#include "precision/token_scales.h"
#include "precision/weights.h"

namespace castiron {
namespace {

constexpr double kUnsignedSteps = 255;

// What a group's 8-bit values must hold.
struct Span {
  double lower = 0;
  double upper = 0;
  bool is_padded = false;
};

struct Encoding {
  DType dtype = DType::kI8;
  double scale = 1;
  int64_t zero = 0;

  double lowest() const { return value_of(lowest_value(dtype)); }
  double highest() const { return value_of(highest_value(dtype)); }
  double value_of(const Tensor& step) const {
    return scale * (to_doubles(step)[0] - static_cast<double>(zero));
  }
};

// A zero point costs a padded convolution a copy of its input.
Encoding encoding_of(const Span& span, Precision precision) {
  // Room for larger values than the samples had costs FP8 only the smallest of its 18 octaves.
  constexpr double kHeadroom = 2;
  if (precision == Precision::kFp8)
    return {DType::kF8, kHeadroom * std::max(span.upper, -span.lower) / kLargestFloat8};
  if (span.lower >= 0) return {DType::kU8, span.upper / kUnsignedSteps};
  if (span.is_padded || -span.lower > span.upper / 2)
    return {DType::kI8, std::max(span.upper, -span.lower) / kCacheSteps};
  const double zero = std::ceil(kUnsignedSteps * span.lower / (span.lower - span.upper));
  return {DType::kU8, span.upper / (kUnsignedSteps - zero), static_cast<int64_t>(zero)};
}

// `x` without the ReLU or clip that saturation makes needless.
Val without_clips(Val x, const Encoding& encoding) {
  const bool is_floor = x.node().is_map(Fn::kMax);
  for (int side = 0; side < 2 && (is_floor || x.node().is_map(Fn::kMin)); ++side) {
    const std::optional<double> limit = uniform_value(x.operand(side));
    const double slack = encoding.scale / 4;
    if (limit && (is_floor ? *limit < encoding.lowest() + slack : *limit > encoding.highest() - slack))
      return without_clips(x.operand(1 - side), encoding);
  }
  return x;
}

bool is_residual_sum(Val x) {
  const auto is_dequantized = [](Val term) {
    return term.node().is_map(Fn::kMul) && term.operand(0).node().is_map(Fn::kCast) &&
           is_8_bit(term.operand(0).operand(0).dtype());
  };
  return x.node().is_map(Fn::kAdd) && (is_dequantized(x.operand(0)) || is_dequantized(x.operand(1)));
}

// Makes the 8-bit copies of a graph's values as the graph is rewritten.
class Int8Copies {
 public:
  Int8Copies(std::vector<Int8Use> uses, const std::vector<double>& largest, const std::vector<Bounds>& bounds,
             Precision precision)
      : precision_(precision), uses_(std::move(uses)), copies_(uses_.size()) {
    for (size_t value = 0; value < uses_.size(); ++value) {
      if (!uses_[value].needs_range) continue;
      Span& span = spans_[uses_[value].group];
      span.lower = std::min(span.lower, std::max(bounds[value].lower, -largest[value]));
      span.upper = std::max(span.upper, largest[value]);
      span.is_padded = span.is_padded || uses_[value].is_padded;
    }
  }

  const Quantized& operator[](ValueId value) const { return copies_[value]; }

  // Follows the node that computes `value` in floats.
  void add(Rewriter& rewriter, const Node& node, ValueId value) {
    const Int8Use& use = uses_[value];
    if (use.group < 0) return;
    const Encoding encoding = encoding_of(spans_.at(use.group), precision_);
    const auto round = [&](Val x) {
      // Each term of a residual sum ends in a scale of its own, which takes this one in.
      if ((use.is_narrow || !use.has_float_reader) && is_residual_sum(x)) {
        const double factor = 1 / encoding.scale;
        Quantized rounded =
            quantize(x.operand(0) * factor + x.operand(1) * factor, 1, encoding.zero, encoding.dtype);
        rounded.scale = rewriter.builder().scalar(encoding.scale, DType::kF32);
        return rounded;
      }
      return quantize(cast(x, DType::kF32), encoding.scale, encoding.zero, encoding.dtype);
    };
    const Val floats = rewriter[value];
    if (use.is_carried) {
      std::vector<Val> operands = rewriter.operands(node);
      for (size_t i = 0; i < (node.is<op::Concat>() ? operands.size() : 1); ++i)
        operands[i] = copies_[node.inputs[i]].steps;
      if (node.is<op::Pad>()) operands[1] = round(operands[1]).steps;
      copies_[value] = copies_[node.inputs[0]];
      copies_[value].steps = rewriter.builder().add(node.op, operands);
    } else {
      copies_[value] =
          round(use.has_float_reader && !use.is_narrow ? floats : without_clips(floats, encoding));
    }
    if (use.is_narrow) rewriter.set(value, cast(dequantize(copies_[value]), floats.dtype()));
  }

 private:
  Precision precision_;
  std::vector<Int8Use> uses_;
  std::map<int, Span> spans_;
  std::vector<Quantized> copies_;
};

}  // namespace

Quantizer::Quantizer(const Graph& graph, const Ranges& ranges, Precision precision)
    : graph_(graph),
      precision_(precision),
      largest_(graph.values.size()),
      bounds_(graph.values.size()),
      is_tiny_(find_tiny_gemms(graph)),
      is_slower_(graph.nodes.size()) {
  for (const RangedTensor& tensor : find_ranged_tensors(graph, precision)) {
    const float* step = tensor.find_in(ranges);
    const double bound = std::max(-tensor.bounds.lower, tensor.bounds.upper);
    if (step != nullptr) largest_[tensor.value] = std::min(*step * kCacheSteps, bound);
    bounds_[tensor.value] = tensor.bounds;
    if (precision != Precision::kInt8 || tensor.row_length == 0) continue;
    if (auto sizes = find_channels(tensor, tensor.row_length, ranges))
      channels_[tensor.value] = *std::move(sizes);
  }
}

std::vector<bool> Quantizer::wanted_gemms(const LayerPrecisions& precisions) const {
  std::vector<bool> is_wanted;
  for (const Node& node : graph_.nodes) {
    const size_t id = is_wanted.size();
    // A depthwise layer mixes no channels, so it would pass on a small one's noise at full size.
    const bool is_unsafe =
        is_depthwise(graph_, node) && (!has_ranges(node) || channels_.contains(node.inputs[0]));
    const bool pays = !is_tiny_[id] && !is_slower_[id] && !is_unsafe;
    is_wanted.push_back(is_quantizable(graph_, node, precision_) && precisions.of(node) == precision_ &&
                        (pays || precisions.override_of(node) != nullptr));
  }
  return is_wanted;
}

bool Quantizer::has_ranges(const Node& gemm) const {
  return std::ranges::all_of(activations_of(gemm), [&](ValueId value) { return has_range(value); });
}

const Quantizer::Weights* Quantizer::weights_of(const Node& gemm) {
  const auto [entry, is_new] =
      weights_.try_emplace({gemm.inputs[1], is_by_token(gemm) ? gemm.inputs[0] : -1});
  if (is_new) {
    const Expr source = skip_broadcasts({graph_, gemm.inputs[1]});
    Tensor weights = literal_of(source);
    if (gemm.is<op::MatMul>()) weights = weights.reshaped({weights.shape().end() - 2, weights.shape().end()});
    std::vector<double> factors;
    if (is_by_token(gemm)) {
      factors = smoothing_factors(channels_.at(gemm.inputs[0]), weights);
      weights = with_scaled_rows(weights, factors);
    }
    const DType dtype = precision_ == Precision::kFp8 ? DType::kF8 : DType::kI8;
    if (std::optional<QuantizedWeights> rounded = quantize_weights(weights, gemm.is<op::Conv>(), dtype)) {
      rounded->name = weight_of(source).name();
      entry->second = {*std::move(rounded), std::move(factors)};
    }
  }
  return entry->second ? &*entry->second : nullptr;
}

std::vector<bool> Quantizer::quantized_gemms(const LayerPrecisions& precisions) {
  std::vector<bool> is_integer = wanted_gemms(precisions);
  for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
    const Node& node = graph_.nodes[id];
    is_integer[id] =
        is_integer[id] && has_ranges(node) && (node.is<op::Composite>() || weights_of(node) != nullptr);
  }
  return is_integer;
}

std::string Quantizer::describe(const LayerPrecisions& precisions) {
  const std::vector<bool> is_quantized = quantized_gemms(precisions);
  std::string text(name_of(precision_));
  for (NodeId id = 0; id < count_of(graph_.nodes); ++id)
    text += !is_quantized[id] ? '-' : is_by_token(graph_.nodes[id]) ? 't' : 'q';
  return text;
}

Graph Quantizer::quantize(const LayerPrecisions& precisions) {
  const std::vector<bool> is_integer = quantized_gemms(precisions);
  std::vector<bool> has_one_scale = is_integer;
  for (NodeId id = 0; id < count_of(graph_.nodes); ++id)
    has_one_scale[id] = is_integer[id] && !is_by_token(graph_.nodes[id]);
  Int8Copies copies(lay_out_int8(graph_, has_one_scale, [&](ValueId value) { return has_range(value); }),
                    largest_, bounds_, precision_);
  Builder builder(graph_.symbols);
  Rewriter rewriter(graph_, builder);
  for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
    const Node& node = graph_.nodes[id];
    builder.inherit(node);
    if (is_integer[id] && node.is<op::Composite>()) {
      std::vector<Val> x = rewriter.operands(node);
      for (size_t i = 0; i < activations_of(node).size(); ++i)
        x[i] = cast(dequantize(copies[node.inputs[i]]), x[i].dtype());
      rewriter.set(node.outputs[0], builder.add(node.op, x));
    } else if (is_integer[id]) {
      const Weights& weights = *weights_of(node);
      const Val result = has_one_scale[id]
                             ? quantized_gemm(node.op, copies[node.inputs[0]], weights)
                             : gemm_by_token(rewriter[node.inputs[0]], weights.factors, weights);
      rewriter.set(node.outputs[0], cast(result, graph_.type(node.outputs[0]).dtype));
    } else {
      rewriter.copy(node);
    }
    for (const ValueId output : node.outputs) copies.add(rewriter, node, output);
  }
  rewriter.copy_outputs();
  return builder.finish();
}

}  // namespace castiron
