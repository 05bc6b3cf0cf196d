#include "base/error.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// A node is folded if no tensor that this needs has more elements than the larger of these: kAlwaysFolded,
// and limits::kFoldedGrowth times the constants that it reads.
constexpr double kAlwaysFolded = 1 << 16;
// A view of a larger constant stays, since targets pack weights straight from views.
constexpr double kLargestCopiedView = 1 << 12;

// What is known of a value that depends on no input. Sizes are counts of elements.
struct Known {
  double stored = 0;    // Of the constant that it is a view of.
  double largest = 0;   // Of any tensor from that constant to the value.
  bool folds = false;   // Whether it becomes a constant of its own.
  bool stands = false;  // Whether it is such a constant, or one already.
};

std::optional<double> size_if_static(const Shape& shape) {
  double size = 1;
  for (const Dim& extent : shape) {
    if (!extent.is_constant()) return std::nullopt;
    size *= static_cast<double>(extent.value());
  }
  return size;
}

// Even if its operands are constant and its shape is static.
bool depends_on_the_run(const Node& node) {
  if (const auto* slice = node.as<op::Slice>()) return !static_shape(slice->starts);
  if (const auto* pad = node.as<op::Pad>()) return !static_shape(pad->before);
  if (const auto* conv = node.as<op::Conv>()) return !static_shape(conv->before);
  return node.is<op::Input, op::DimValue, op::If, op::Loop, op::Custom, op::RandomState>();
}

std::optional<Known> examine(const Graph& graph, const Node& node,
                             const std::vector<std::optional<Known>>& known) {
  if (node.outputs.empty() || depends_on_the_run(node)) return std::nullopt;
  const std::optional<double> size = size_if_static(graph.type(node.outputs[0]).shape);
  if (!size) return std::nullopt;
  if (node.is<op::Constant>()) return Known{*size, *size, false, true};
  Known result{0, *size};
  for (const ValueId input : node.inputs) {
    if (!known[input]) return std::nullopt;
    result.stored += known[input]->stored;
    result.largest = std::max(result.largest, known[input]->largest);
  }
  if (node.is<op::Iota, op::Broadcast, op::Window>()) return result;
  if (node.is_view()) {
    if (!known[node.inputs[0]]->stands || result.stored > kLargestCopiedView) return result;
  } else if (result.largest > std::max(kAlwaysFolded, limits::kFoldedGrowth * result.stored) ||
             *size * products_per_result(graph, node) > limits::kFoldedProducts) {
    return std::nullopt;
  }
  return Known{*size, *size, true, true};
}

// Only the last of a chain of foldable nodes is stored, so that large intermediates come and go.
std::vector<bool> find_values_to_store(const Graph& graph) {
  std::vector<std::optional<Known>> known(graph.values.size());
  for (const Node& node : graph.nodes) {
    const std::optional<Known> result = examine(graph, node, known);
    for (const ValueId output : node.outputs) known[output] = result;
  }
  std::vector<bool> needed(graph.values.size());
  std::vector<bool> stored(graph.values.size());
  for (const Output& output : graph.outputs) needed[output.value] = true;
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    bool reads_operands = node.outputs.empty();
    for (const ValueId output : node.outputs) {
      stored[output] = needed[output] && known[output] && known[output]->folds;
      reads_operands = reads_operands || !known[output] || (needed[output] && !stored[output]);
    }
    for (const ValueId input : node.inputs) needed[input] = needed[input] || reads_operands;
  }
  return stored;
}

bool is_repetitive(const Node& node) {
  const auto* constant = node.as<op::Constant>();
  return constant != nullptr && constant->weight.size() > 1 && constant->weight.is_uniform();
}

Val without_repeats(Val constant) {
  if (!is_repetitive(constant.node())) return constant;
  const Tensor element =
      converted(element_at(constant.node().as<op::Constant>()->weight.stored(), 0), constant.dtype());
  const Val one = constant.builder().constant(element.reshaped(std::vector<int64_t>(constant.rank(), 1)));
  return broadcast_unchecked(one, constant.shape());
}

Val folded(Val value) {
  try {
    return value.builder().can_fold(value) ? without_repeats(value.builder().fold(value)) : value;
  } catch (const Error& error) {
    // A bad index may lie in a branch that is never taken. The run reports it if it gets there.
    if (error.kind() != Error::Kind::kInvalid) throw;
    return value;
  }
}

}  // namespace

std::optional<Graph> fold_constants(const Graph& graph) {
  const std::vector<bool> stored = find_values_to_store(graph);
  if (!contains(stored, true) && std::ranges::none_of(graph.nodes, is_repetitive)) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (is_repetitive(node)) return without_repeats(rewriter.builder().add(node.op));
    if (std::ranges::none_of(node.outputs, [&](ValueId output) { return stored[output]; })) return Val();
    rewriter.copy(node);
    for (const ValueId output : node.outputs) {
      if (stored[output]) rewriter.set(output, folded(rewriter[output]));
    }
    return Val();
  });
}

}  // namespace castiron
