#include "precision/int8_layout.h"

#include <cmath>
#include <numeric>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/region.h"
#include "passes/match.h"

namespace castiron {
namespace {

// Whether the node gives the same whether it comes before or after the rounding to INT8.
bool commutes_with_rounding(const Graph& graph, const Node& node) {
  if (const auto* reduce = node.as<op::Reduce>()) return reduce->fn == Fn::kMax || reduce->fn == Fn::kMin;
  if (node.is<op::Pad>()) return uniform_value({graph, node.inputs[1]}).has_value();
  if (node.is<op::Gather>()) return !is_literal({graph, node.inputs[0]});
  return node.is_view() || node.is<op::Concat>();
}

std::span<const ValueId> moved_operands(const Node& node) {
  return std::span(node.inputs).first(node.is<op::Concat>() ? node.inputs.size() : 1);
}

bool pads(const Node& node) {
  const auto* conv = node.as<op::Conv>();
  const auto is_zero = [](const Dim& amount) { return amount == 0; };
  return conv != nullptr &&
         !(std::ranges::all_of(conv->before, is_zero) && std::ranges::all_of(conv->after, is_zero));
}

// Max-pooling pads with -inf, which no range covers.
bool holds_infinite_padding(Expr x) {
  const Expr source = skip_views(x);
  return source.is<op::Pad>() && std::isinf(uniform_value(source[1]).value_or(0));
}

// Each pixel is read once, so rounding the image would cost as much as 8 bits save.
bool embeds_patches(const Graph& graph, const Node& node) {
  constexpr int64_t kMostColours = 4;
  const auto* conv = node.as<op::Conv>();
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return conv != nullptr && conv->groups == 1 && weights[1].value() <= kMostColours && conv->strides[0] > 1 &&
         std::ranges::equal(std::span(weights).subspan(2), conv->strides);
}

class Planner {
 public:
  Planner(const Graph& graph, const std::vector<bool>& is_integer,
          const std::function<bool(ValueId)>& has_range)
      : graph_(graph),
        is_integer_(is_integer),
        has_range_(has_range),
        sole_users_(find_sole_users(graph)),
        uses_(graph.values.size()),
        feeds_conv_(graph.values.size()),
        needs_floats_(graph.values.size()),
        only_feeds_attention_(graph.values.size(), true),
        leaders_(graph.values.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Output& output : graph.outputs) only_feeds_attention_[output.value] = false;
    for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
      const Node& node = graph.nodes[id];
      const bool does = node.is_view() ? only_feeds_attention_[node.outputs[0]]
                                       : is_integer[id] && node.is<op::Composite>();
      for (const ValueId input : node.inputs)
        only_feeds_attention_[input] = only_feeds_attention_[input] && does;
    }
  }

  std::vector<Int8Use> plan() && {
    for (const Output& output : graph_.outputs)
      needs_floats_[output.value] = uses_[output.value].has_float_reader = true;
    for (NodeId id = count_of(graph_.nodes) - 1; id >= 0; --id) visit(id);
    for (Int8Use& use : uses_) use.group = use.group < 0 ? -1 : leader_of(use.group);
    return std::move(uses_);
  }

 private:
  // All readers of the node's results have been visited.
  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.outputs.empty()) return;
    for (const ValueId output : node.outputs) settle(output);
    const ValueId result = node.outputs[0];
    if (is_integer_[id]) {
      for (const ValueId operand : activations_of(node)) {
        Int8Use& input = want_int8(operand, node.is<op::Conv>());
        input.needs_range = true;
        input.is_padded = input.is_padded || pads(node);
      }
      for (const ValueId bias : std::span(node.inputs).subspan(node.is<op::Composite>() ? 3 : 2))
        uses_[bias].has_float_reader = true;
      return;
    }
    if (node.is_map(Fn::kAdd)) narrow_shortcut(node);
    const bool commutes = commutes_with_rounding(graph_, node);
    Int8Use& use = uses_[result];
    use.is_carried = use.group >= 0 && commutes && is_worth_carrying(node);
    const bool makes_floats = !use.is_carried || (use.has_float_reader && !use.is_narrow);
    for (const ValueId input : commutes ? moved_operands(node) : node.inputs) {
      if (use.is_carried) {
        want_int8(input, feeds_conv_[result]);
        leaders_[leader_of(input)] = leader_of(result);
      }
      uses_[input].has_float_reader = uses_[input].has_float_reader || makes_floats;
      // A layer that was left in floats is meant to be more exact. A test for equality, such as finds the
      // position of a maximum, would fail if rounding changed one side.
      if (node.is<op::MatMul, op::Conv>() || node.is_map(Fn::kEqual) || (commutes && needs_floats_[result]))
        needs_floats_[input] = true;
    }
  }

  // A transformer's residual stream is too wide for 8 bits, so only convolutions make a tensor narrow.
  void settle(ValueId value) {
    Int8Use& use = uses_[value];
    if (!feeds_conv_[value] || !use.has_float_reader || needs_floats_[value]) return;
    use.is_narrow = !graph_.producer(value).inputs.empty() && !holds_infinite_padding({graph_, value}) &&
                    has_range_(value);
    use.needs_range = use.needs_range || use.is_narrow;
    needs_floats_[value] = !use.is_narrow;
  }

  bool is_worth_carrying(const Node& node) const {
    if (node.is<op::Reshape, op::Transpose, op::Broadcast, op::Window>()) return true;
    // Picking a few rows of a sequence is no reason to round them all.
    return feeds_conv_[node.outputs[0]] || only_feeds_attention_[node.inputs[0]] ||
           (!node.is<op::Slice, op::Gather>() && sole_users_[node.inputs[0]] != nullptr);
  }

  // The 8-bit convolution whose epilogue ends in `x`, or -1.
  NodeId conv_behind(Expr x) const {
    for (int step = 0; step < kMostSteps && sole_users_[x.id()] != nullptr; ++step) {
      const NodeId id = graph_.values[x.id()].producer;
      if (x.is<op::Conv>()) return is_integer_[id] ? id : -1;
      const bool adds_constant =
          x.is<op::Map>() && is_literal(skip_broadcasts(x[count_of(x.node().inputs) - 1]));
      if (!adds_constant && !x.is<op::Reshape, op::Transpose>()) break;
      x = x[0];
    }
    return -1;
  }

  // Of two convolutions that meet in a sum, the earlier one's result has to be stored.
  void narrow_shortcut(const Node& sum) {
    const NodeId left = conv_behind({graph_, sum.inputs[0]});
    const NodeId right = conv_behind({graph_, sum.inputs[1]});
    const ValueId stored = sum.inputs[left < right ? 0 : 1];
    if (left >= 0 && right >= 0 && has_range_(stored)) want_int8(stored, true);
  }

  Int8Use& want_int8(ValueId value, bool for_conv) {
    feeds_conv_[value] = feeds_conv_[value] || for_conv;
    uses_[value].group = value;
    return uses_[value];
  }

  ValueId leader_of(ValueId value) {
    while (leaders_[value] != value) value = leaders_[value] = leaders_[leaders_[value]];
    return value;
  }

  const Graph& graph_;
  const std::vector<bool>& is_integer_;
  const std::function<bool(ValueId)>& has_range_;
  std::vector<const Node*> sole_users_;
  std::vector<Int8Use> uses_;
  std::vector<bool> feeds_conv_, needs_floats_, only_feeds_attention_;
  std::vector<ValueId> leaders_;
};

}  // namespace

std::span<const ValueId> activations_of(const Node& node) {
  return std::span(node.inputs).first(node.is<op::Composite>() ? 3 : 1);
}

bool is_depthwise(const Graph& graph, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  return conv != nullptr && conv->groups > 1 && graph.type(node.inputs[1]).shape[1] == 1;
}

bool is_quantizable(const Graph& graph, const Node& node, Precision precision) {
  if (node.as_composite<op::Attention>() != nullptr) {
    // Rounding a whole cache in each step would cost more than it saves.
    return precision == Precision::kFp8 && graph.state_count() == 0 && fits_fp8_attention(graph, node) &&
           graph.type(node.outputs[0]).dtype != DType::kF64;
  }
  if (!node.is<op::MatMul, op::Conv>()) return false;
  const Expr result(graph, node.outputs[0]);
  const Expr weights = skip_broadcasts(result[1]);
  if (!is_float(result.dtype()) || result.dtype() == DType::kF64 || !is_literal(weights) ||
      contains(weights.shape(), 0) || is_literal(skip_broadcasts(result[0]))) {
    return false;
  }
  const Shape& whole = result[1].shape();
  if (const auto* conv = node.as<op::Conv>())
    return weights.shape() == whole && conv->strides.size() <= 2 &&
           (precision == Precision::kInt8 || !is_depthwise(graph, node));
  return product(weights.shape()) == whole.back() * whole.end()[-2] &&
         weights.shape().back() == whole.back() && weights.shape().end()[-2] == whole.end()[-2];
}

std::vector<bool> find_tiny_gemms(const Graph& graph) {
  constexpr double kLargestShare = 0.02;
  constexpr int64_t kMostWeights = 1 << 22;
  int64_t batch = 1;
  if (!graph.inputs.empty() && graph.type(graph.inputs[0]).rank() > 0)
    batch = graph.type(graph.inputs[0]).shape[0].opt();
  std::vector<bool> is_tiny(graph.nodes.size());
  double all_work = 0;
  double tiny_work = 0;
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!is_quantizable(graph, node)) continue;
    const Expr result(graph, node.outputs[0]);
    const int64_t columns = result.shape()[node.is<op::Conv>() ? 1 : result.rank() - 1].value();
    const int64_t rows = product(result.shape()).opt() / columns;
    const int64_t weights = product(skip_broadcasts(result[1]).shape()).value();
    const double work = static_cast<double>(rows) * static_cast<double>(weights);
    is_tiny[id] = (rows <= batch && weights <= kMostWeights) || embeds_patches(graph, node);
    all_work += work;
    tiny_work += is_tiny[id] ? work : 0;
  }
  return tiny_work <= kLargestShare * all_work ? is_tiny : std::vector<bool>(graph.nodes.size());
}

std::vector<Int8Use> lay_out_int8(const Graph& graph, const std::vector<bool>& is_integer,
                                  const std::function<bool(ValueId)>& has_range) {
  return Planner(graph, is_integer, has_range).plan();
}

}  // namespace castiron
