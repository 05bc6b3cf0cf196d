#include "compiler/legalize/legalize.h"

#include <algorithm>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "compiler/legalize/conv_lowerings.h"
#include "compiler/legalize/group_norms.h"
#include "compiler/legalize/key_spans.h"
#include "compiler/legalize/nested_concats.h"
#include "compiler/legalize/packed_tables.h"
#include "fusion/analysis.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// The target that runs a node, and the precision of its floats there.
struct Destination {
  const Target& target;
  Precision precision;
};
using DestinationOf = std::function<Destination(const Node&)>;

bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }

Val gemm_by_loop(Val a, Val b) {
  return squeeze(reduce(Fn::kAdd, unsqueeze(a, -1) * unsqueeze(b, -3), {a.rank() - 1}), -2);
}

Val widened(Val x) {
  Builder& builder = x.builder();
  if (!is_narrow_float(x.dtype())) return x;
  // Only the type of a weight changes, not its storage. That happens under its views, so that it stays a
  // constant that a target can pack.
  if (x.node().is_view()) return builder.add(Op(x.node().op), {widened(x.operand(0))});
  const auto* constant = x.node().as<op::Constant>();
  return constant != nullptr ? builder.constant(constant->weight.widened()) : cast(x, DType::kF32);
}

// The Gather and the GEMM of a tied weight must still read one constant once the GEMM's is widened.
Graph widen_tied_weights(const Graph& graph) {
  const std::vector<bool> is_tied = find_tied_weights(graph);
  if (!contains(is_tied, true)) return graph;
  std::map<ValueId, Val> tables;
  const std::function<Val(Builder&, ValueId)> wide = [&](Builder& builder, ValueId value) {
    const Node& node = graph.producer(value);
    if (node.is_view()) return builder.add(node.op, {wide(builder, node.inputs[0])});
    if (!tables.contains(value)) tables[value] = builder.constant(node.as<op::Constant>()->weight.widened());
    return tables[value];
  };
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!node.is<op::Gather, op::MatMul>()) return Val();
    const size_t place = node.is<op::Gather>() ? 0 : 1;
    const DType dtype = graph.type(node.inputs[place]).dtype;
    if (!is_tied[graph.under_views(node.inputs[place])] || !is_narrow_float(dtype)) return Val();
    std::vector<Val> x = rewriter.operands(node);
    x[place] = wide(rewriter.builder(), node.inputs[place]);
    x[0] = widened(x[0]);
    return cast(rewriter.builder().add(node.op, x), dtype);
  });
}

// Gives GEMMs of 16-bit floats float32 operands, and one-dimensional convolutions a second axis.
Val to_standard_form(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::MatMul, op::Conv, op::Composite>() || node.as_composite<op::Moments>() != nullptr)
    return {};
  const auto* composite = node.as<op::Composite>();
  const auto* fused = node.as_composite<op::Attention>();
  std::vector<Val> x = rewriter.operands(node);
  if (composite != nullptr && fused == nullptr)
    return inline_graph(rewriter.builder(), *composite->body, x)[0];
  const DType dtype = rewriter.source().type(node.outputs[0]).dtype;
  for (Val& operand : x) operand = widened(operand);
  if (fused != nullptr) {
    return is_narrow_float(dtype) || x != rewriter.operands(node)
               ? cast(attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Val(), *fused), dtype)
               : Val();
  }
  if (node.is<op::MatMul>()) return cast(rewriter.builder().add(op::MatMul{}, x), dtype);
  op::Conv attributes = *node.as<op::Conv>();
  if (attributes.strides.size() != 1) return cast(rewriter.builder().add(attributes, x), dtype);
  for (std::vector<int64_t>* steps : {&attributes.strides, &attributes.dilations})
    steps->insert(steps->begin(), 1);
  for (Shape* pads : {&attributes.before, &attributes.after}) pads->insert(pads->begin(), 0);
  return cast(squeeze(rewriter.builder().add(attributes, {unsqueeze(x[0], 2), unsqueeze(x[1], 2)}), 2),
              dtype);
}

bool has_stored_weights(const Graph& graph, const Node& conv) {
  return graph.producer(conv.inputs[1]).is<op::Constant>();
}

// Whether the second operand is one constant matrix or set of filters, in int8 or float8.
bool has_8_bit_weights(const Graph& graph, const Node& node) {
  ValueId weights = node.inputs[1];
  if (graph.producer(weights).is<op::Broadcast>()) weights = graph.producer(weights).inputs[0];
  const Shape& own = graph.type(weights).shape;
  const Shape& whole = graph.type(node.inputs[1]).shape;
  const Dim size = node.is<op::Conv>() ? product(whole) : whole.back() * whole.end()[-2];
  return graph.producer(weights).is<op::Constant>() && is_8_bit(graph.type(weights).dtype) &&
         graph.type(weights).dtype != DType::kU8 && product(own) == size && own.back() == whole.back() &&
         !(size == 0);
}

// Targets pack weights, so these must be plain constants rather than views or functions of some.
Val with_stored_weights(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Conv>() || has_stored_weights(rewriter.source(), node)) return {};
  Builder& builder = rewriter.builder();
  const Val weights = rewriter[node.inputs[1]];
  if (!builder.is_constant(weights)) return {};
  return builder.add(node.op, {rewriter[node.inputs[0]], builder.fold(weights)});
}

bool is_claimed(const Graph& graph, const Node& node, const Destination& destination) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  if (is_8_bit(dtype) ? !node.is<op::Composite>() && !has_8_bit_weights(graph, node) : dtype != DType::kF32)
    return false;
  if (node.is<op::Conv>() && (node.as<op::Conv>()->strides.size() > 3 ||
                              node.as<op::Conv>()->strides.size() < 2 || !has_stored_weights(graph, node)))
    return false;
  return (node.is<op::MatMul>() && !is_8_bit(dtype)) || node.as_composite<op::Moments>() != nullptr ||
         destination.target.claims(graph, node, precision_of(dtype, destination.precision));
}

Val lower_unclaimed_volumes(Rewriter& rewriter, const Node& node, const DestinationOf& destination_of) {
  const auto* attributes = node.as<op::Conv>();
  if (attributes == nullptr || attributes->strides.size() != 3 ||
      is_claimed(rewriter.source(), node, destination_of(node)))
    return {};
  return conv_by_planes(rewriter[node.inputs[0]], rewriter[node.inputs[1]], *attributes);
}

// Gives fused attention its key spans, which layers with one mask share, and heads that fill whole chunks.
class AttentionPreparer {
 public:
  Val prepare(const std::vector<Val>& x, op::Attention attributes, bool pads_heads) {
    constexpr int64_t kHeadMultiple = 8;
    const auto padded = [&](Val heads) {
      const Dim more = pads_heads ? floor_mod(-heads.dim(3), kHeadMultiple) : 0;
      return pad(heads, Shape(4, 0), {0, 0, 0, more}, scalar_like(heads, 0));
    };
    const Val bias = x.size() > 3 ? x[3] : Val();
    if (bias && !spans_.contains(bias.id())) spans_[bias.id()] = find_key_spans(bias);
    const KeySpans spans = bias ? spans_[bias.id()] : KeySpans();
    attributes.spans_suffice = spans.suffice;
    const Val q = padded(x[0]);
    const Val k = padded(x[1]);
    return slice(attention(q, k, padded(x[2]), bias, attributes, spans.words), 3, 0, x[2].dim(3));
  }

 private:
  std::map<ValueId, KeySpans> spans_;
};

// Weights stay a constant that a target can pack.
Val widened_float8(Val x) {
  if (x.node().is_view()) return x.builder().add(Op(x.node().op), {widened_float8(x.operand(0))});
  return x.builder().is_constant(x) ? x.builder().fold(cast(x, DType::kF32)) : cast(x, DType::kF32);
}

// Short sums of 8-bit products are exact in floats of any precision, and longer ones need int32.
Val widen_unclaimed_8_bit(Rewriter& rewriter, const Node& node, const DestinationOf& destination_of) {
  constexpr int64_t kLongestExactSum = (1 << 24) / (255 * 255);
  const Graph& graph = rewriter.source();
  if (!node.is<op::MatMul, op::Conv>() || !is_8_bit(graph.type(node.inputs[0]).dtype) ||
      is_claimed(graph, node, destination_of(node))) {
    return {};
  }
  if (graph.type(node.inputs[0]).dtype == DType::kF8) {
    return rewriter.builder().add(
        node.op, {cast(rewriter[node.inputs[0]], DType::kF32), widened_float8(rewriter[node.inputs[1]])});
  }
  const Shape& weights = graph.type(node.inputs[1]).shape;
  const bool in_floats = node.is<op::Conv>() && node.as<op::Conv>()->groups > 1 &&
                         product(std::span(weights).subspan(1)).range().max <= kLongestExactSum;
  const DType wide = in_floats ? DType::kF32 : DType::kI32;
  return cast(rewriter.builder().add(
                  node.op, {cast(rewriter[node.inputs[0]], wide), cast(rewriter[node.inputs[1]], wide)}),
              DType::kI32);
}

Val lower_unclaimed(Rewriter& rewriter, const Node& node, const DestinationOf& destination_of,
                    AttentionPreparer& preparer) {
  if (!node.is<op::Conv, op::Composite>()) return {};
  const std::vector<Val> x = rewriter.operands(node);
  const Destination destination = destination_of(node);
  const bool claimed = is_claimed(rewriter.source(), node, destination);
  if (const auto* fused = node.as_composite<op::Attention>(); fused != nullptr && claimed)
    return preparer.prepare(x, *fused, destination.target.channel_run(destination.precision) > 1);
  if (const auto* composite = node.as<op::Composite>())
    return claimed ? Val() : inline_graph(rewriter.builder(), *composite->body, x)[0];
  const op::Conv& attributes = *node.as<op::Conv>();
  if (claimed) {
    const int64_t run = destination.target.channel_run(precision_of(x[0].dtype(), destination.precision));
    return widen_few_channels(x[0], x[1], attributes, run);
  }
  constexpr int64_t kFewestFiltersForGemm = 8;
  const bool by_gemm =
      x[0].dtype() == DType::kF32 && x[1].dim(0).value() / attributes.groups >= kFewestFiltersForGemm;
  return by_gemm ? conv_by_gemm(x[0], x[1], attributes) : conv_by_loop(x[0], x[1], attributes);
}

std::optional<std::string> why_unclaimed(const Graph& graph, const Node& node,
                                         const DestinationOf& destination_of) {
  const bool is_attention = node.as_composite<op::Attention>() != nullptr;
  if ((!is_attention && !node.is<op::MatMul, op::Conv>()) || is_claimed(graph, node, destination_of(node)) ||
      product(graph.type(node.outputs[0]).shape) == 0)
    return std::nullopt;
  const DType dtype = graph.type(node.inputs[0]).dtype;
  if (dtype != DType::kF32) return fmt::format("products of {} run as plain loops", name_of(dtype));
  if (is_attention)
    return "attention stores its scores, since its head size is dynamic or too large for a fused kernel";
  const op::Conv& conv = *node.as<op::Conv>();
  return fmt::format("the convolution unfolds its windows, since {}",
                     !has_stored_weights(graph, node) ? "its weights are not constant"
                     : conv.strides.size() > 3        ? "it has more than three spatial axes"
                                                      : "its groups or its window fit no kernel");
}

Val lower_other_gemms(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::MatMul>()) return {};
  const Val a = rewriter[node.inputs[0]];
  return a.dtype() == DType::kF32 || is_8_bit(a.dtype()) ? Val() : gemm_by_loop(a, rewriter[node.inputs[1]]);
}

}  // namespace

Graph legalize(Graph graph, std::span<const Target* const> targets, const SiteOf& site_of,
               SlowPaths& slow_paths) {
  const DestinationOf destination_of = [&](const Node& node) -> Destination {
    const Site where = site_of(node);
    return {*targets[where.device], where.precision};
  };
  return transform_nested(std::move(graph), [&](const Graph& given) {
    const auto is_packed = [](const Node& node) {
      return node.is<op::Constant>() && node.as<op::Constant>()->weight.blocks();
    };
    const std::optional<Graph> unpacked = std::ranges::any_of(given.nodes, is_packed)
                                              ? std::optional(unpack_gathered_rows(given))
                                              : std::nullopt;
    const Graph& source = unpacked ? *unpacked : given;
    const auto is_gemm = [](const Node& node) { return node.is<op::MatMul, op::Conv, op::Composite>(); };
    if (std::ranges::none_of(source.nodes, is_gemm)) return nest_concats(source);
    Graph result = widen_tied_weights(source);
    if (const std::optional<Graph> split = split_group_norms(result))
      result = simplify(*split).value_or(*split);
    const bool has_narrow_attention = std::ranges::any_of(result.nodes, [&](const Node& node) {
      return node.as_composite<op::Attention>() != nullptr &&
             is_narrow_float(result.type(node.outputs[0]).dtype);
    });
    result = rewrite(rewrite(result, to_standard_form), with_stored_weights);
    // Each layer has widened the mask for itself.
    if (has_narrow_attention) result = merge_duplicates(result).value_or(result);
    for (const auto rule : {lower_unclaimed_volumes, widen_unclaimed_8_bit}) {
      result = rewrite(
          result, [&](Rewriter& rewriter, const Node& node) { return rule(rewriter, node, destination_of); });
    }
    AttentionPreparer preparer;
    result = rewrite(rewrite(result, with_stored_weights), [&](Rewriter& rewriter, const Node& node) {
      if (const auto reason = why_unclaimed(rewriter.source(), node, destination_of))
        slow_paths.add(node.sources, *reason);
      return lower_unclaimed(rewriter, node, destination_of, preparer);
    });
    return nest_concats(rewrite(result, lower_other_gemms));
  });
}

}  // namespace castiron
