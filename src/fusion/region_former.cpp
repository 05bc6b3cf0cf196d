// Operands, copies, and the regions other than GEMMs.
#include "fusion/region_former.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/layout.h"
#include "fusion/loop_emit.h"
#include "fusion/simplify_axes.h"
#include "ir/math.h"

namespace castiron {
namespace {

Dim product_between(const Shape& shape, int first, int end) {
  return product(std::span(shape).subspan(first, end - first));
}

// The axes of a location from the largest stride to the smallest, which is the order to walk it in.
Order memory_order(const BufferSlice& location, const Shape& shape) {
  Order order = axis_range(0, count_of(shape));
  const auto weight = [&](int axis) {
    // OptShape of 1 would hide the order, so every symbol counts as at least 2.
    return location.strides[axis].evaluate(
        [](const Symbol& symbol) { return std::clamp<int64_t>(symbol.opt, 2, 1024); });
  };
  std::ranges::stable_sort(order, std::greater(), weight);
  return order;
}

}  // namespace

void RegionFormer::begin(NodeId node) { node_ = node; }

void RegionFormer::add(Step step) {
  step.device = analysis_.device[node_];
  steps_.push_back(std::move(step));
  flush_copies();
}

void RegionFormer::add_region(Region region) {
  if (region.sources.empty()) region.sources = graph_.nodes[node_].sources;
  Sources sources = region.sources;
  add({std::move(region), std::move(sources)});
}

void RegionFormer::copy(ValueId value, BufferSlice target) { copies_.emplace_back(value, std::move(target)); }

void RegionFormer::flush_copies() {
  for (const auto& [value, target] : std::exchange(copies_, {})) form_loop(value, target, false);
}

bool RegionFormer::writes_anywhere(ValueId value) const {
  const Node& node = graph_.producer(value);
  return analysis_.epilogues.contains(value) || (Analysis::is_loop_node(node) && !node.is_view());
}

void RegionFormer::compute() {
  const Node& node = graph_.nodes[node_];
  const ValueId value = node.outputs[0];
  if (const auto found = analysis_.epilogues.find(value); found != analysis_.epilogues.end()) {
    const Node& anchor = graph_.nodes[found->second.anchor];
    return anchor.is<op::Conv>() ? form_conv(value, anchor) : form_matmul(value, anchor);
  }
  if (node.as_composite<op::Moments>() != nullptr) return form_moments(node);
  if (node.is<op::Composite>()) return form_attention(node);
  if (node.is<op::Scatter>()) return form_scatter(node);
  if (analysis_.is_assembled(node)) return form_concat(node);
  if (Analysis::is_loop_node(node)) return form_loop(value, BufferSlice(assignment_.of(value)), true);
  form_dense(node);
}

void RegionFormer::form_loop(ValueId root, const BufferSlice& target, bool owns_root) {
  const Shape& shape = graph_.type(root).shape;
  if (product(shape) == 0) return;
  // What is appended to a state keeps the order of its source, so that it can join the GEMM before it.
  const bool appends = assignment_.buffer(target.buffer).pitch != 0;
  const Order order = appends ? analysis_.orders[root] : memory_order(target, shape);
  const AccessPattern pattern = in_order(root, order);
  const std::vector<loop::Axis> axes = make_axes(graph_, pattern.extents);
  const LoopGoal goal{root, pattern.index(variables_of(axes)), axes, owns_root, analysis_.device[node_]};
  Region region;
  const auto view_of = [&](ValueId value) {
    return view(region, value, as_it_is(value), nullptr, std::nullopt, analysis_.orders[value]);
  };
  LoopProgram program = emit_loop(assignment_, goal, target, view_of, region);
  simplify_axes(program, *graph_.symbols);
  region.work = std::move(program);
  add_region(std::move(region));
}

RegionFormer::AccessPattern RegionFormer::as_it_is(ValueId value) const {
  return {graph_.type(value).shape, [](const Index& point) { return point; }};
}

RegionFormer::AccessPattern RegionFormer::in_order(ValueId value, const Order& order) const {
  Shape extents;
  for (const int axis : order) extents.push_back(graph_.type(value).shape[axis]);
  return {extents, [order](const Index& point) {
            Index index(point.size());
            for (size_t i = 0; i < order.size(); ++i) index[order[i]] = point[i];
            return index;
          }};
}

std::optional<BufferAssignment::AffineAccess> RegionFormer::affine_access(
    ValueId value, const AccessPattern& pattern) const {
  const std::vector<loop::Axis> axes = make_axes(graph_, pattern.extents);
  return assignment_.affine_access(value, pattern.index(variables_of(axes)), axes);
}

// An input arrives in the model's layout and type, so all of its readers may need the same conversion, as
// all the scatters into a model's caches need the same indices. They
// are formed from the last to the first, and each takes the copy over from the one before.
BufferSlice RegionFormer::converted_copy(ValueId value, DType dtype, const Order& order) {
  const auto key = std::tuple(value, dtype, order, analysis_.device[node_]);
  const auto found = input_copies_.find(key);
  const bool exists = found != input_copies_.end();
  BufferSlice location =
      exists ? found->second : assignment_.allocate(graph_.type(value).shape, dtype, order);
  if (exists) {
    const auto is_target = [&](const Operand& operand) {
      return operand.written && operand.buffer == location.buffer;
    };
    const auto later = std::find_if(steps_.rbegin(), steps_.rend(), [&](const Step& step) {
      const auto* region = std::get_if<Region>(&step.work);
      return region != nullptr && std::ranges::any_of(region->operands, is_target);
    });
    // Otherwise this very reader has asked for it already.
    if (later == steps_.rend()) return location;
    steps_.erase(std::next(later).base());
  } else if (graph_.producer(value).is<op::Input>() || (is_integer(dtype) && !analysis_.states.empty())) {
    input_copies_.emplace(key, location);
  }
  copy(value, location);
  return location;
}

View RegionFormer::view(Region& region, ValueId value, const AccessPattern& pattern,
                        const Acceptable& acceptable, std::optional<DType> dtype, const Order& order) {
  const std::optional<BufferAssignment::AffineAccess> found = affine_access(value, pattern);
  if (found && (!acceptable || acceptable(*found)) &&
      (found->is_constant || found->dtype == dtype.value_or(found->dtype))) {
    int buffer = assignment_.of(found->base).buffer;
    if (dtype && found->dtype != *dtype) {
      const Buffer& original = assignment_.buffer(buffer);
      buffer = assignment_.add_buffer({*dtype, original.size, stored_as(*original.constant, *dtype)});
    }
    return {operand_for(region, assignment_, buffer), found->offset, found->shape, found->strides,
            found->broadcast_axes};
  }
  const BufferSlice location = converted_copy(value, dtype.value_or(analysis_.storage[value]), order);
  const std::vector<loop::Axis> axes = make_axes(graph_, pattern.extents);
  const Dim offset = offset_of(pattern.index(variables_of(axes)), location.strides);
  View result{operand_for(region, assignment_, location.buffer), 0, pattern.extents, {}};
  for (const loop::Axis& axis : axes) {
    const std::optional<Affine> affine = as_affine(offset, axis.variable);
    ensure(affine && !affine->stride.has_index(), "a dense copy cannot be walked");
    result.strides.push_back(affine->stride);
  }
  return result;
}

int RegionFormer::dense_buffer(ValueId value, const Order& order, std::optional<DType> dtype) {
  const AccessPattern pattern = in_order(value, order);
  const Shape strides = row_major_strides(pattern.extents);
  const auto fills_buffer = [&](const BufferAssignment::AffineAccess& access) {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (!(access.strides[axis] == strides[axis]) && access.shape[axis].range().max > 1) return false;
    }
    const Dim size = assignment_.has(access.base)
                         ? assignment_.buffer(assignment_.of(access.base).buffer).size
                         : product(graph_.type(access.base).shape);
    return access.offset == 0 && size == product(access.shape);
  };
  Region unused;
  return unused.operands
      .at(view(unused, value, pattern, fills_buffer, dtype.value_or(graph_.type(value).dtype), order).operand)
      .buffer;
}

Dense RegionFormer::dense(ValueId value) {
  return {dense_buffer(value, axis_range(0, graph_.type(value).rank())), graph_.type(value)};
}

// A part that has other readers moves only if they can read it there as well as anywhere.
void RegionFormer::place_parts(NodeId concat) {
  constexpr int64_t kChunkBytes = 16;
  const Node& node = graph_.nodes[concat];
  const int axis = node.as<op::Concat>()->axis;
  BufferSlice place = assignment_.of(node.outputs[0]);
  const DType dtype = assignment_.buffer(place.buffer).dtype;
  const auto is_aligned = [&](const Dim& step) {
    return step == 1 || surely_multiple(step * static_cast<int64_t>(size_of(dtype)), kChunkBytes);
  };
  for (const ValueId part : node.inputs) {
    const NodeId producer = graph_.values[part].producer;
    const Shape& shape = graph_.type(part).shape;
    const auto long_axes = [&](Order order) {
      std::erase_if(order, [&](int each) { return shape[each] == 1; });
      return order;
    };
    const bool suits_readers = analysis_.reads[part] == 1 ||
                               (analysis_.storage[part] == dtype &&
                                long_axes(analysis_.orders[part]) == long_axes(memory_order(place, shape)) &&
                                is_aligned(place.offset) && std::ranges::all_of(place.strides, is_aligned));
    // What is appended to a state may be overwritten there, or rounded.
    const bool may_move = !analysis_.is_in_state[node.outputs[0]] || analysis_.reads[part] == 1;
    if (!assignment_.has(part) && writes_anywhere(part) && suits_readers && may_move &&
        analysis_.stage[producer] == analysis_.stage[concat] &&
        analysis_.device[producer] == analysis_.device[concat])
      assignment_.set(part, place);
    place.offset = place.offset + shape[axis] * place.strides[axis];
  }
}

void RegionFormer::form_concat(const Node& node) {
  const int axis = node.as<op::Concat>()->axis;
  BufferSlice place = assignment_.of(node.outputs[0]);
  if (analysis_.loop != nullptr && analysis_.appends(node) && place.offset == 0)
    assignment_.set_prefix(place.buffer, assignment_.of(node.inputs[0]).buffer);
  for (const ValueId part : node.inputs) {
    if (!assignment_.has(part) || assignment_.of(part) != place) copy(part, place);
    place.offset = place.offset + graph_.type(part).shape[axis] * place.strides[axis];
  }
  flush_copies();
}

void RegionFormer::form_moments(const Node& node) {
  const auto has_adjacent_channels = [](const BufferAssignment::AffineAccess& access) {
    return access.strides[2] == 1;
  };
  Region region;
  const View x = view(region, node.inputs[0], as_it_is(node.inputs[0]), has_adjacent_channels,
                      site_of_(node).activations == DType::kF32 ? std::optional(DType::kF32) : std::nullopt,
                      axis_range(0, 3));
  region.work =
      MomentsRegion{x, operand_for(region, assignment_, assignment_.of(node.outputs[0]).buffer, true),
                    *node.as_composite<op::Moments>()};
  add_region(std::move(region));
}

// Scan, TopK and Nms: dense operands, and then dense results.
void RegionFormer::form_dense(const Node& node) {
  Region region;
  const auto add_operand = [&](int buffer, bool written) {
    const Buffer& spec = assignment_.buffer(buffer);
    region.operands.push_back({buffer, spec.dtype, spec.size, spec.constant, written});
  };
  const Shape& shape = graph_.type(node.inputs[0]).shape;
  const int rank = count_of(shape);
  const auto* top_k = node.as<op::TopK>();
  for (const ValueId input : node.inputs)
    add_operand(top_k != nullptr ? dense_buffer(input, with_fastest(top_k->axis, rank)) : dense(input).buffer,
                false);
  for (const ValueId output : node.outputs) add_operand(assignment_.of(output).buffer, true);
  if (top_k != nullptr) {
    region.work =
        TopKRegion{product_between(shape, 0, top_k->axis) * product_between(shape, top_k->axis + 1, rank),
                   shape[top_k->axis], top_k->k, top_k->largest};
  } else if (const auto* scan = node.as<op::Scan>()) {
    region.work = ScanRegion{scan->fn, product_between(shape, 0, scan->axis), shape[scan->axis],
                             product_between(shape, scan->axis + 1, rank)};
  } else {
    ensure(node.is<op::Nms>(), "a node has no kind of region");
    const Shape& lines = graph_.type(node.outputs[0]).shape;
    region.work = NmsRegion{lines[0], lines[1], lines[2]};
  }
  add_region(std::move(region));
}

}  // namespace castiron
