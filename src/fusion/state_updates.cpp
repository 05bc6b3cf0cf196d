#include "fusion/state_updates.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/numeric.h"

namespace castiron {
namespace {

class UpdateFinder {
 public:
  UpdateFinder(const Graph& graph, const SiteOf& site_of)
      : graph_(graph), site_of_(site_of), users_(graph.users()), uses_(graph.use_counts()) {
    for (const Node& node : graph.nodes) {
      if (const auto* check = node.as<op::Require>()) required_.insert(check->condition.hash());
      has_fallback_ = has_fallback_ || site_of(node).device != 0;
      for (const Dim& symbol : node.defined_symbols()) late_symbols_.push_back(symbol);
    }
  }

  StateUpdate find(ValueId input, ValueId output) {
    StateUpdate update{.chain = {output}, .storage = graph_.type(input).dtype};
    while (update.chain.back() != input && keeps_buffer(graph_.producer(update.chain.back()), update))
      update.chain.push_back(graph_.producer(update.chain.back()).inputs[0]);
    std::ranges::reverse(update.chain);
    if (has_fallback_ || update.chain[0] != input || !is_safe(update))
      return {.chain = {input}, .storage = update.storage};
    const auto writes = [&](ValueId value) { return graph_.producer(value).is<op::Concat, op::Scatter>(); };
    update.kind = std::ranges::any_of(update.chain, writes) ? StateLayout::Update::kInPlace
                                                            : StateLayout::Update::kNone;
    std::set<std::optional<DType>> wanted;
    for (const ValueId value : update.chain) note_readers(value, update.chain, wanted);
    if (wanted.size() == 1 && *wanted.begin() && register_type(update.storage) == DType::kF32)
      update.storage = **wanted.begin();
    return update;
  }

 private:
  bool are_equal(const Dim& a, const Dim& b) const {
    return a == b || required_.contains(is_equal(a, b).hash()) || required_.contains(is_equal(b, a).hash());
  }

  bool is_early(const Dim& extent) const {
    return std::ranges::none_of(extent.symbols(),
                                [&](const Dim& symbol) { return contains(late_symbols_, symbol); });
  }

  // Whether the node's result can lie where its first operand does.
  bool keeps_buffer(const Node& node, StateUpdate& update) const {
    if (!node.is<op::Reshape, op::Concat, op::Scatter>()) return false;
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    if (!std::ranges::all_of(shape, [&](const Dim& extent) { return is_early(extent); })) return false;
    // Importers reshape to state an equality that they have checked.
    if (node.is<op::Reshape>()) {
      return std::ranges::equal(graph_.type(node.inputs[0]).shape, shape,
                                [&](const Dim& a, const Dim& b) { return are_equal(a, b); });
    }
    const auto* concat = node.as<op::Concat>();
    if (concat == nullptr) return true;
    if (update.appended_axis.value_or(concat->axis) != concat->axis) return false;
    update.appended_axis = concat->axis;
    return true;
  }

  bool is_safe(const StateUpdate& update) const {
    bool is_overwritten = false;
    for (auto value = update.chain.rbegin(); value != update.chain.rend(); ++value) {
      if (is_overwritten && uses_[*value] != 1) return false;
      const Node& node = graph_.producer(*value);
      const auto* scatter = node.as<op::Scatter>();
      if (scatter == nullptr) continue;
      is_overwritten = true;
      // Its kernel takes a pitch only on the axes that it indexes.
      const int place = update.appended_axis.value_or(scatter->axis) - scatter->axis;
      if (place < 0 || place >= count_of(node.inputs) - 2) return false;
    }
    return true;
  }

  // Adds the type that each reader would like, or none for one that is no GEMM.
  void note_readers(ValueId value, const std::vector<ValueId>& chain,
                    std::set<std::optional<DType>>& wanted) const {
    constexpr int kMatrixOperands = 3;
    const auto is_seen = [&](const Output& output) { return output.value == value && !output.is_state; };
    if (std::ranges::any_of(graph_.outputs, is_seen)) wanted.emplace();
    for (const NodeId id : users_[value]) {
      const Node& node = graph_.nodes[id];
      if (!node.outputs.empty() && contains(chain, node.outputs[0])) continue;
      if (node.is_view() || (node.is_map(Fn::kCast) && graph_.type(node.outputs[0]).dtype == DType::kF32)) {
        note_readers(node.outputs[0], chain, wanted);
      } else if ((node.is<op::MatMul>() || node.as_composite<op::Attention>() != nullptr) &&
                 std::ranges::find(node.inputs, value) - node.inputs.begin() < kMatrixOperands) {
        wanted.emplace(site_of_(node).activations);
      } else {
        wanted.emplace();
      }
    }
  }

  const Graph& graph_;
  const SiteOf& site_of_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<int> uses_;
  std::set<uint64_t> required_;
  std::vector<Dim> late_symbols_;
  bool has_fallback_ = false;
};

}  // namespace

std::vector<StateUpdate> find_state_updates(const Graph& graph, const SiteOf& site_of) {
  if (graph.state_count() == 0) return {};
  UpdateFinder finder(graph, site_of);
  std::vector<StateUpdate> updates;
  auto output = graph.outputs.begin();
  for (const ValueId input : graph.inputs) {
    if (!graph.declaration(input).is_state) continue;
    output = std::find_if(output, graph.outputs.end(), [](const Output& each) { return each.is_state; });
    updates.push_back(finder.find(input, output++->value));
  }
  return updates;
}

}  // namespace castiron
