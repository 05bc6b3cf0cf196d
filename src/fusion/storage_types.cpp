#include "fusion/storage_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

enum class Magnitude : uint8_t { kUnknown, kActivation, kHuge };

bool may_blow_up(const Graph& graph, const Node& node) {
  constexpr int64_t kLongestSafeSum = 128;
  if (const auto* reduce = node.as<op::Reduce>()) {
    Dim count = 1;
    for (const int axis : reduce->axes) count = count * graph.type(node.inputs[0]).shape[axis];
    return reduce->fn == Fn::kMul || (reduce->fn == Fn::kAdd && count.range().max > kLongestSafeSum);
  }
  const auto* map = node.as<op::Map>();
  if (map == nullptr) return !node.is_view() && !node.is<op::Pad, op::Concat, op::Gather>();
  constexpr std::array kSteep{Fn::kExp,  Fn::kExpm1, Fn::kPow, Fn::kSinh,
                              Fn::kCosh, Fn::kTan,   Fn::kDiv, Fn::kRsqrt};
  return contains(kSteep, map->fn) || (map->fn == Fn::kMul && node.inputs[0] == node.inputs[1]);
}

Magnitude magnitude_of(const Graph& graph, const Node& node, const std::vector<Magnitude>& known) {
  constexpr int64_t kMostScanned = 1 << 22;
  if (is_gemm(node)) return Magnitude::kActivation;
  if (node.outputs.empty() || !is_float(graph.type(node.outputs[0]).dtype)) return Magnitude::kUnknown;
  if (const auto* constant = node.as<op::Constant>()) {
    return constant->weight.size() <= kMostScanned && !constant->weight.blocks() &&
                   constant->weight.dtype() == DType::kF32 &&
                   first_beyond(converted(constant->weight.current_elements(), DType::kF32), DType::kF16)
               ? Magnitude::kHuge
               : Magnitude::kUnknown;
  }
  if (node.inputs.empty() || may_blow_up(graph, node))
    return node.is_map(Fn::kMul) || node.is_map(Fn::kExp) || node.is_map(Fn::kPow) ? Magnitude::kHuge
                                                                                   : Magnitude::kUnknown;
  Magnitude result = Magnitude::kUnknown;
  for (const ValueId input : node.inputs) result = std::max(result, known[input]);
  return result;
}

// The scores of a softmax, if a mask that is fed has been added. Such a mask may hold the lowest float32.
std::vector<ValueId> find_masked_scores(const Graph& graph) {
  std::vector<bool> is_fed(graph.values.size());
  std::vector<ValueId> scores;
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1 || !is_float(graph.type(node.outputs[0]).dtype)) continue;
    const bool reads_fed = std::ranges::any_of(node.inputs, [&](ValueId input) { return is_fed[input]; });
    is_fed[node.outputs[0]] = node.is<op::Input>() || (reads_fed && (node.is_view() || node.is<op::Map>()));
    const auto* reduce = node.as<op::Reduce>();
    if (reduce != nullptr && reduce->fn == Fn::kMax && reads_fed &&
        !graph.producer(node.inputs[0]).is<op::Window>())
      scores.push_back(graph.under_views(node.inputs[0]));
  }
  return scores;
}

}  // namespace

std::vector<DType> assign_storage_types(const Graph& graph, const SiteOf& site_of,
                                        const std::vector<bool>& is_tied) {
  const auto own_type = [&](ValueId value) {
    const auto* constant = graph.producer(value).as<op::Constant>();
    return constant != nullptr ? constant->weight.element_dtype() : graph.type(value).dtype;
  };
  std::vector<DType> types;
  for (ValueId value = 0; value < count_of(graph.values); ++value) types.push_back(own_type(value));
  std::vector<DType> wanted;
  for (const Node& node : graph.nodes) wanted.push_back(site_of(node).activations);
  const auto narrow = [&](ValueId value, DType dtype) {
    const bool is_fixed =
        graph.producer(value)
            .is<op::Input, op::Constant, op::Scan, op::TopK, op::Scatter, op::If, op::Loop, op::Custom>();
    if (types[value] == DType::kF32 && (!is_fixed || is_tied[value])) types[value] = dtype;
  };

  std::vector<Magnitude> magnitudes(graph.values.size());
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    // What a layer in FP32 gives stays wide until the next GEMM.
    const Magnitude magnitude =
        wanted[id] == DType::kF32 ? Magnitude::kHuge : magnitude_of(graph, node, magnitudes);
    for (const ValueId output : node.outputs) {
      magnitudes[output] = node.inputs.empty() && wanted[id] == DType::kF32 ? Magnitude::kUnknown : magnitude;
      if (magnitude == Magnitude::kActivation) narrow(output, wanted[id]);
    }
  }
  std::vector<ValueId> exact = find_masked_scores(graph);
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (int i = 0; i < count_of(node.inputs); ++i) {
      constexpr int kAttentionBias = 3;
      const bool is_bias = node.is<op::Composite>() && i >= kAttentionBias;
      if (is_gemm(node) && !is_bias) narrow(graph.under_views(node.inputs[i]), wanted[id]);
      // Rounding would change which elements tie or overlap.
      if (is_bias || node.is<op::TopK, op::Nms, op::Scan>() || wanted[id] == DType::kF32)
        exact.push_back(graph.under_views(node.inputs[i]));
    }
  }
  // Attention writes only its own type.
  for (const ValueId value : exact) {
    if (!graph.producer(value).is<op::Composite>()) types[value] = own_type(value);
  }
  return types;
}

}  // namespace castiron
