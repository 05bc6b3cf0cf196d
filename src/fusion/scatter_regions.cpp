// The kernels of a Scatter: a copy of its data, and then the update of that copy. Where nothing needs the
// data afterwards, in_place.h removes the copy.
#include <set>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/loop_emit.h"
#include "fusion/region_former.h"
#include "ir/math.h"

namespace castiron {
namespace {

constexpr int kData = 0;
constexpr int kUpdates = 1;
constexpr int kFirstIndex = 2;

// The indices as formulas, if the Scatter replaces one slice whose position the host knows.
std::optional<Index> slice_position(const Graph& graph, const Node& node) {
  const op::Scatter& scatter = *node.as<op::Scatter>();
  if (scatter.combine || product(graph.type(node.inputs[kFirstIndex]).shape) != 1 ||
      product(graph.type(node.inputs[kUpdates]).shape) == product(graph.type(node.inputs[kData]).shape))
    return std::nullopt;
  Index position;
  for (const ValueId index : std::span(node.inputs).subspan(kFirstIndex)) {
    const auto* formula = graph.producer(index).as<op::DimValue>();
    const auto* constant = graph.producer(index).as<op::Constant>();
    if (formula == nullptr && constant == nullptr) return std::nullopt;
    position.push_back(formula != nullptr ? formula->elements[0] : to_ints(constant->weight.values())[0]);
    if (position.back().is_constant() && std::abs(position.back().value()) > kUnbounded) return std::nullopt;
  }
  return position;
}

// Whether a loop program that computes `value` might load `source`.
bool may_load(const Graph& graph, ValueId value, ValueId source) {
  std::set<ValueId> pending{value};
  while (!pending.empty() && *pending.rbegin() > source) {
    const Node& node = graph.producer(pending.extract(*pending.rbegin()).value());
    if (Analysis::is_loop_node(node)) pending.insert(node.inputs.begin(), node.inputs.end());
  }
  return pending.contains(source);
}

}  // namespace

// An ordinary loop program writes the slice, so the updates need not be stored first.
void RegionFormer::form_slice_update(const Node& node, const Index& position) {
  const int axis = node.as<op::Scatter>()->axis;
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  const ValueId updates = node.inputs[kUpdates];
  const BufferSlice result = assignment_.of(node.outputs[0]);
  BufferSlice slice = result;
  for (int i = 0; i < count_of(position); ++i) {
    const Dim from_start = position[i] + is_less(position[i], 0) * shape[axis + i];
    slice.offset = slice.offset + from_start * result.strides[axis + i];
  }
  // The axes of the indices, which all have one element, take the place of the indexed ones.
  const auto indexed = slice.strides.begin() + axis;
  slice.strides.insert(slice.strides.erase(indexed, indexed + count_of(position)),
                       graph_.type(node.inputs[kFirstIndex]).rank(), 0);
  // Updates that come from the old data are stored beforehand, or the data would outlive its copy.
  if (may_load(graph_, updates, graph_.under_views(node.inputs[kData]))) assignment_.of(updates);
  copy(updates, slice);
  copy(node.inputs[kData], result);
  flush_copies();
  for (int i = 0; i < count_of(position); ++i) {
    const Dim& extent = shape[axis + i];
    const Dim fits = is_less(-1, position[i] + extent) * is_less(position[i], extent);
    if (fits != 1)
      add({op::Require{fits, "the index {} is out of range for the extent {}", {position[i], extent}},
           node.sources});
  }
}

void RegionFormer::form_scatter(const Node& node) {
  const bool is_of_state = analysis_.is_in_state[node.outputs[0]];
  if (const std::optional<Index> position = slice_position(graph_, node); position && !is_of_state)
    return form_slice_update(node, *position);
  const op::Scatter& scatter = *node.as<op::Scatter>();
  const std::span<const Dim> shape = graph_.type(node.outputs[0]).shape;
  const std::span<const Dim> indexed = shape.subspan(scatter.axis, node.inputs.size() - kFirstIndex);
  const BufferSlice result = assignment_.of(node.outputs[0]);
  const DType dtype = assignment_.buffer(result.buffer).dtype;
  if (!is_of_state) copy(node.inputs[kData], result);
  Region region;
  operand_for(region, assignment_, result.buffer, true);
  // Each gets an operand of its own, even if two of them share a buffer.
  const auto add_operand = [&](int buffer) {
    Region single;
    region.operands.push_back(single.operands.at(operand_for(single, assignment_, buffer)));
    return count_of(region.operands) - 1;
  };
  add_operand(
      dense_buffer(node.inputs[kUpdates], axis_range(0, graph_.type(node.inputs[kUpdates]).rank()), dtype));
  ScatterRegion work{.outer = product(shape.first(scatter.axis)),
                     .count = product(graph_.type(node.inputs[kFirstIndex]).shape),
                     .inner = product(shape.subspan(scatter.axis + indexed.size())),
                     .extents = {indexed.begin(), indexed.end()},
                     .combine = scatter.combine};
  for (const ValueId index : std::span(node.inputs).subspan(kFirstIndex))
    work.indices.push_back(add_operand(dense(index).buffer));
  if (is_of_state) {
    const auto add_result = [&](DType own, const Dim& size) {
      return operand_for(region, assignment_, assignment_.add_buffer({own, size}), true);
    };
    const int places = add_result(DType::kI64, work.outer * work.count);
    work.undo = {work.extents, places, add_result(dtype, work.outer * work.count * work.inner)};
    for (const StateUpdate& state : analysis_.states) {
      if (state.appended_axis && contains(state.chain, node.outputs[0]))
        work.undo->pitches[*state.appended_axis - scatter.axis] = assignment_.buffer(result.buffer).pitch;
    }
  }
  region.work = std::move(work);
  region.messages.push_back(index_message(graph_, node, scatter.axis, kFirstIndex));
  add_region(std::move(region));
}

}  // namespace castiron
