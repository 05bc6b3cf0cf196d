#include "fusion/buffer_assignment.h"

#include <algorithm>
#include <utility>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/recipe_math.h"

namespace castiron {

const BufferSlice& BufferAssignment::of(ValueId value) {
  if (!locations_[value]) {
    locations_[value] =
        allocate(analysis_.graph.type(value).shape, analysis_.storage[value], analysis_.orders[value]);
    if (const auto* constant = analysis_.graph.producer(value).as<op::Constant>())
      buffers_.back().constant = stored_as(constant->weight, analysis_.storage[value]);
  }
  return *locations_[value];
}

int BufferAssignment::add_buffer(Buffer buffer) {
  buffers_.push_back(std::move(buffer));
  return count_of(buffers_) - 1;
}

BufferSlice BufferAssignment::allocate(const Shape& shape, DType dtype, const Order& order) {
  return {add_buffer({dtype, product(shape)}), 0, strides_of(shape, order)};
}

std::optional<BufferAssignment::AffineAccess> BufferAssignment::affine_access(
    ValueId value, Index index, const std::vector<loop::Axis>& axes) const {
  const Graph& graph = analysis_.graph;
  Index broadcast;
  while (!has(value) && !analysis_.epilogues.contains(value) &&
         (graph.producer(value).is_view() || analysis_.is_stored_as_operand(value))) {
    const Node& view = graph.producer(value);
    if (!view.is_view()) {
      value = view.inputs[0];
      continue;
    }
    const Index outer = std::exchange(index, operand_index(graph, view, index));
    for (size_t axis = 0; view.is<op::Broadcast>() && axis < index.size(); ++axis) {
      if (!(index[axis] == outer[axis])) broadcast.push_back(outer[axis]);
    }
    value = view.inputs[0];
  }
  AffineAccess result{value, analysis_.storage[value], graph.producer(value).is<op::Constant>()};
  if (const std::optional<BufferSlice>& location = locations_[value]) {
    result.dtype = buffers_[location->buffer].dtype;
    result.is_constant = buffers_[location->buffer].constant != nullptr;
    result.offset = location->offset + offset_of(index, location->strides);
  } else {
    result.offset = offset_of(index, strides_of(graph.type(value).shape, analysis_.orders[value]));
  }
  for (const loop::Axis& axis : axes) {
    const std::optional<Affine> affine = as_affine(result.offset, axis.variable);
    if (!affine || affine->stride.has_index()) return std::nullopt;
    result.offset = affine->base;
    const auto walks_it = [&](const Dim& position) {
      return position.depends_on(axis.variable.symbol()->id);
    };
    const bool is_moving = axis.variable.symbol() != nullptr;
    if (is_moving &&
        (affine->stride == 0 || (!affine->stride.is_constant() && std::ranges::any_of(broadcast, walks_it))))
      result.broadcast_axes.push_back(count_of(result.shape));
    result.shape.push_back(axis.extent);
    result.strides.push_back(affine->stride);
  }
  return result;
}

std::vector<loop::Axis> make_axes(const Graph& graph, const Shape& extents) {
  std::vector<loop::Axis> axes;
  for (const Dim& extent : extents) axes.push_back({graph.symbols->add_index(extent), extent});
  return axes;
}

Index variables_of(const std::vector<loop::Axis>& axes) {
  Index variables;
  for (const loop::Axis& axis : axes) variables.push_back(axis.variable);
  return variables;
}

// The plan will hold these elements, so they must not lie in a model's file, which may change.
std::shared_ptr<const Weight> stored_as(const Weight& weight, DType dtype) {
  if (weight.is_refittable())
    return std::make_shared<const Weight>(cast(weight.recipe(), dtype), weight.name());
  return std::make_shared<const Weight>(converted(weight.elements(), dtype).owned(), weight.name());
}

int operand_for(Region& region, const BufferAssignment& assignment, int buffer, bool written) {
  const auto same = [&](const Operand& operand) {
    return operand.buffer == buffer && operand.written == written;
  };
  const auto found = std::ranges::find_if(region.operands, same);
  if (found != region.operands.end()) return static_cast<int>(found - region.operands.begin());
  const Buffer& spec = assignment.buffer(buffer);
  region.operands.push_back({buffer, spec.dtype, spec.size, spec.constant, written});
  return count_of(region.operands) - 1;
}

}  // namespace castiron
