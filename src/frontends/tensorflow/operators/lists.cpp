// A TensorArray's contents travel on its flow, so that it is a value as a TensorList is.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Item list_at(const Call& call, int input) {
  const Item& item = call.item(input);
  if (item.fault != nullptr) throw Error(*item.fault);
  if (!item.list)
    fail_unsupported("input {} is no list that the graph makes; cut the graph elsewhere", input);
  return item;
}

Dim length_of(const Item& list) { return list.tensor ? list.tensor.dim(0) : list.list->length; }

// A list that was never written holds zeros, if the shape of its elements is fully `stated`.
Item shaped(const Call& call, Item list, const std::optional<Shape>& stated) {
  if (!list.tensor && stated &&
      std::ranges::all_of(*stated, [](const Dim& dim) { return dim.range().min >= 0; }))
    list.tensor = full(call.builder(), joined({{list.list->length}, *stated}), 0, list.list->dtype);
  return list;
}

std::optional<Shape> stated_shape(const Call& call) {
  const auto extents = call.shape("element_shape");
  return extents ? std::optional(to_shape(*extents)) : std::nullopt;
}

std::optional<Shape> stated_shape(const Call& call, int input) {
  return call[input].rank() == 1 ? call.builder().known_dims(call[input]) : std::nullopt;
}

Val stack_of(const Item& list) {
  if (!list.tensor) fail_unsupported("it reads a list before any element has shown their shape");
  return list.tensor;
}

Val array_stack(const Call& call, int flow) {
  return stack_of(shaped(call, list_at(call, flow), stated_shape(call)));
}
Val list_stack(const Call& call, int shape) {
  return stack_of(shaped(call, list_at(call, 0), stated_shape(call, shape)));
}

// The stack, ready for elements of this shape. In a loop, an extent that only the body knows starts as 0.
Val stack_for(const Call& call, const Item& list, const Shape& element) {
  if (!list.tensor) return full(call.builder(), joined({{list.list->length}, element}), 0, list.list->dtype);
  Val stack = list.tensor;
  for (int axis = 1; axis <= std::max(stack.rank() - 1, count_of(element)); ++axis) {
    const bool ranks_fit = stack.rank() == count_of(element) + 1;
    const Dim fits =
        ranks_fit ? max(is_equal(stack.dim(axis), element[axis - 1]), is_equal(stack.dim(axis), 0)) : 0;
    if (fits == 0) {
      fail_unsupported("the elements of a list must have one shape, not {} and {}",
                       to_string(extents(stack, 1, stack.rank())), to_string(element));
    }
    call.builder().require(fits, "the elements of a list must have one shape");
    stack = pad_axis(stack, axis, 0, element[axis - 1] - stack.dim(axis));
  }
  return stack;
}

Items written(const Call& call, const Item& list, Val indices, Val values, bool grows = false) {
  Val stack = stack_for(call, list, extents(values, indices.rank(), values.rank()));
  if (grows || list.list->grows) {
    const Val last = maximum(reduce(Fn::kMax, flatten(cast(indices, DType::kI64)), {0}), -1);
    const Dim length = call.builder().read_dims(last + 1, {.name = "the length of a list", .opt = 8})[0];
    const Shape added = joined({{max(length - stack.dim(0), 0)}, extents(stack, 1, stack.rank())});
    if (added[0] != 0) stack = concat({stack, full(call.builder(), added, 0, stack.dtype())}, 0);
  }
  // Unstacking writes all the elements in order, and needs no copy.
  const Val order = indices.node().is_map(Fn::kCast) ? indices.operand(0) : indices;
  const bool replaces = order.node().is<op::Iota>() && stack.shape() == values.shape();
  return {{replaces ? values : scatter(stack, values, {indices}, 0), *list.list}};
}

Items new_array(const Call& call) {
  const Item list({},
                  {call.dtype("dtype"), call.dim(0, "the length of an array"), call.flag("dynamic_size")});
  return {Item::unusable("it reads the handle of a TensorArray"), shaped(call, list, stated_shape(call))};
}

Items split_array(const Call& call) {
  const Shape sizes = call.dims(2, "the size of a part");
  if (sizes.empty() || std::ranges::count(sizes, sizes[0]) != std::ssize(sizes))
    fail_unsupported("the elements of a list must have one shape, but the parts have the sizes {}",
                     to_string(sizes));
  return {{split_axis(call[1], 0, {std::ssize(sizes), sizes[0]}), *list_at(call, 3).list}};
}

Items concatenated(const Call& call, Val stack) {
  return {merge_axes(stack, 0, 2), broadcast_to(call.builder().dim_value(stack.dim(1)), {stack.dim(0)})};
}

// The elements of a list have one shape, so the stated lengths of the parts add nothing.
Items concatenate_list(const Call& call) {
  call.ignore_inputs(2);
  return concatenated(call, list_stack(call, 1));
}

Items list_from_tensor(const Call& call) {
  call.ignore_inputs(1);
  return {{call[0], {call[0].dtype(), call[0].dim(0)}}};
}

Items new_list(const Call& call) {
  call.ignore_inputs(1);
  const Dim length = call.op() == "EmptyTensorList" ? 0 : call.dim(1, "the length of a list");
  return {shaped(call, {{}, {call.dtype("element_dtype"), length}}, stated_shape(call, 0))};
}

Items scatter_list(const Call& call) {
  call.ignore_inputs(2);
  const Dim length = call.input_count() > 3 ? max(call.dim(3, "the length of a list", -1), 0) : 0;
  return written(call, {{}, {call[0].dtype(), length}}, call[1], call[0], true);
}

Items push_back(const Call& call) {
  const Item list = list_at(call, 0);
  return {{concat({stack_for(call, list, call[1].shape()), unsqueeze(call[1], 0)}, 0), *list.list}};
}

Items pop_back(const Call& call) {
  const Val stack = list_stack(call, 1);
  return {{pad_axis(stack, 0, 0, -1), *call.item(0).list}, take(stack, 0, -1)};
}

}  // namespace

Operators list_operators() {
  constexpr std::string_view kOneShape =
      "The elements of a list have one shape. One that was never written is zeros.";
  return {
      {{"EmptyTensorList", "TensorListReserve"}, new_list, {}, kOneShape},
      {{"TensorArrayConcatV3"},
       [](const Call& c) { return concatenated(c, array_stack(c, 1)); },
       {"value", "lengths"}},
      {{"TensorArrayGatherV3", "TensorArrayReadV3"},
       [](const Call& c) { return gather(array_stack(c, 2), {c[1]}, 0, false); }},
      {{"TensorArrayScatterV3", "TensorArrayWriteV3"},
       [](const Call& c) { return written(c, list_at(c, 3), c[1], c[2]); }},
      {{"TensorArraySizeV3"},
       [](const Call& c) { return c.builder().dim_value(length_of(list_at(c, 1)), DType::kI32); }},
      {{"TensorArraySplitV3"}, split_array},
      {{"TensorArrayV3"}, new_array, {"handle", "flow"}, kOneShape},
      {{"TensorListConcatV2"}, concatenate_list, {"tensor", "lengths"}},
      {{"TensorListFromTensor"}, list_from_tensor},
      {{"TensorListGather", "TensorListGetItem"},
       [](const Call& c) { return gather(list_stack(c, 2), {c[1]}, 0, false); }},
      {{"TensorListLength"},
       [](const Call& c) { return c.builder().dim_value(length_of(list_at(c, 0)), DType::kI32); }},
      {{"TensorListPopBack"}, pop_back, {"output_handle", "tensor"}},
      {{"TensorListPushBack"}, push_back},
      {{"TensorListScatter", "TensorListScatterV2"}, scatter_list},
      {{"TensorListScatterIntoExistingList"},
       [](const Call& c) { return written(c, list_at(c, 0), c[2], c[1], true); }},
      {{"TensorListSetItem"},
       [](const Call& c) {
         return written(c, list_at(c, 0), c[1], c[2], c.flag("resize_if_index_out_of_bounds"));
       }},
      {{"TensorListStack"}, [](const Call& c) { return list_stack(c, 1); }},
  };
}

}  // namespace castiron::tensorflow
