#include "ir/infer.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/print.h"

namespace castiron {
namespace {

using Types = std::vector<TensorType>;

class Inference {
 public:
  explicit Inference(std::span<const TensorType* const> operands) : operands_(operands) {}

  Types operator()(const op::Input& op) const { return {op.type}; }
  Types operator()(const op::Constant& op) const {
    return {{op.weight.dtype(), to_shape(op.weight.shape())}};
  }
  Types operator()(const op::Iota& op) const { return {{DType::kI64, {op.extent}}}; }
  Types operator()(const op::RandomState& /*op*/) const { return {{DType::kU64, {2}}}; }
  Types operator()(const op::DimValue& op) const { return {{op.dtype, to_shape(op.shape)}}; }

  Types operator()(const op::Map& op) const {
    ensure(count_of(operands_) == arity(op.fn), "wrong operand count for a scalar function");
    const DType dtype = operands_.back()->dtype;
    if (!accepts(op.fn, dtype)) fail_invalid("{} is not defined on {}", name_of(op.fn), name_of(dtype));
    for (int i = 0; i < count_of(operands_); ++i) {
      expect_dtype(i, op.fn == Fn::kSelect && i == 0 ? DType::kBool : dtype);
      ensure(at(i).shape == at(0).shape, "the operands of a scalar function differ in shape");
    }
    if (op.fn == Fn::kBitcast) ensure(size_of(op.dtype) == size_of(dtype), "a bitcast changes the width");
    if (op.fn == Fn::kSaturate) ensure(is_8_bit(op.dtype), "saturation gives 8 bits");
    if (op.fn < Fn::kCast)
      ensure(op.dtype == (gives_bool(op.fn) ? DType::kBool : dtype), "wrong result type");
    return {{op.dtype, at(0).shape}};
  }

  Types operator()(const op::Reshape& op) const {
    if (surely_differ(product(op.shape), product(at(0).shape))) {
      fail_invalid("cannot reshape {} to {}", to_string(at(0).shape), to_string(op.shape));
    }
    return like_first(op.shape);
  }

  Types operator()(const op::Transpose& op) const {
    Shape shape;
    for (int axis = 0; axis < at(0).rank(); ++axis) {
      if (count_of(op.permutation) != at(0).rank() || !contains(op.permutation, axis)) {
        fail_invalid("the permutation does not name each of the {} axes once", at(0).rank());
      }
    }
    for (const int axis : op.permutation) shape.push_back(at(0).shape[axis]);
    return like_first(shape);
  }

  Types operator()(const op::Broadcast& op) const {
    expect_rank(0, count_of(op.shape));
    return like_first(op.shape);
  }

  Types operator()(const op::Slice& op) const {
    expect_rank(0, count_of(op.shape));
    ensure(op.starts.size() == op.shape.size() && op.steps.size() == op.shape.size(), "a slice lacks axes");
    return like_first(op.shape);
  }

  Types operator()(const op::Pad& op) const {
    expect_rank(0, count_of(op.before));
    expect_rank(0, count_of(op.after));
    expect_rank(1, 0);
    expect_dtype(1, at(0).dtype);
    Shape shape = at(0).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = op.before[axis] + shape[axis] + op.after[axis];
    return like_first(shape);
  }

  Types operator()(const op::Concat& op) const {
    expect_axis(op.axis);
    Shape shape = at(0).shape;
    for (int i = 1; i < count_of(operands_); ++i) {
      expect_rank(i, at(0).rank());
      expect_dtype(i, at(0).dtype);
      shape[op.axis] = shape[op.axis] + at(i).shape[op.axis];
    }
    return like_first(shape);
  }

  Types operator()(const op::Window& op) const {
    Shape shape = at(0).shape;
    for (const op::Window::Axis& window : op.axes) {
      expect_axis(window.axis);
      shape[window.axis] = window_count(shape[window.axis], window.size, window.stride, window.dilation);
      shape.push_back(window.size);
    }
    return like_first(shape);
  }

  Types operator()(const op::Gather& op) const { return like_first(gathered_shape(op.axis, 1)); }

  Types operator()(const op::Scatter& op) const {
    if (op.combine) expect_combinable(*op.combine);
    expect_dtype(1, at(0).dtype);
    expect_rank(1, count_of(gathered_shape(op.axis, 2)));
    return {at(0)};
  }

  Types operator()(const op::Reduce& op) const {
    expect_combinable(op.fn);
    ensure(std::ranges::is_sorted(op.axes), "the axes of a reduction are not sorted");
    Shape shape = at(0).shape;
    for (const int axis : op.axes) {
      expect_axis(axis);
      shape[axis] = 1;
    }
    return like_first(shape);
  }

  Types operator()(const op::Scan& op) const {
    expect_combinable(op.fn);
    expect_axis(op.axis);
    return {at(0)};
  }

  Types operator()(const op::TopK& op) const {
    expect_axis(op.axis);
    Shape shape = at(0).shape;
    shape[op.axis] = op.k;
    return {{at(0).dtype, shape}, {DType::kI64, shape}};
  }

  Types like_sums(Shape shape) const {
    if (is_8_bit_integer(at(0).dtype) && is_8_bit_integer(at(1).dtype))
      return {{DType::kI32, std::move(shape)}};
    expect_dtype(1, at(0).dtype);
    return {{sum_type(at(0).dtype), std::move(shape)}};
  }

  Types operator()(const op::MatMul&) const {
    expect_combinable(Fn::kAdd);
    expect_rank(1, at(0).rank());
    expect_axis(1);
    Shape shape = at(0).shape;
    shape.back() = at(1).shape.back();
    return like_sums(shape);
  }

  Types operator()(const op::Conv& op) const {
    const int spatial = count_of(op.strides);
    expect_combinable(Fn::kAdd);
    expect_rank(0, spatial + 2);
    expect_rank(1, spatial + 2);
    if (count_of(op.dilations) != spatial || count_of(op.before) != spatial ||
        count_of(op.after) != spatial) {
      fail_invalid("the strides, dilations and pads do not all cover {} axes", spatial);
    }
    const Shape& x = at(0).shape;
    const Shape& w = at(1).shape;
    if (op.groups < 1 || x[1] != w[1] * op.groups || floor_mod(w[0], op.groups) != 0) {
      fail_invalid("weights of shape {} in {} group(s) do not fit an input of shape {}", to_string(w),
                   op.groups, to_string(x));
    }
    Shape shape{x[0], w[0]};
    for (int i = 0; i < spatial; ++i) {
      shape.push_back(
          window_count(op.before[i] + x[i + 2] + op.after[i], w[i + 2], op.strides[i], op.dilations[i]));
    }
    return like_sums(shape);
  }

  Types operator()(const op::Nms&) const {
    for (int i = 0; i < 3; ++i) expect_rank(i, 3);
    expect_rank(3, 0);
    expect_dtype(0, DType::kF32);
    expect_dtype(1, DType::kI64);
    expect_dtype(2, DType::kBool);
    expect_dtype(3, DType::kF32);
    return {at(2)};
  }

  Types operator()(const op::ReadSizes& op) const {
    ensure(at(0) == TensorType{DType::kI64, {count_of(op.symbols)}}, "sizes are read from an int64 vector");
    return {};
  }

  Types operator()(const op::Require&) const { return {}; }

  Types operator()(const op::If& op) const {
    expect_condition();
    for (const Graph* branch : {op.then_branch.get(), op.else_branch.get()}) {
      ensure(branch->inputs.size() + 1 == operands_.size() && branch->outputs.size() == op.results.size(),
             "a branch does not fit its If");
    }
    return op.results;
  }

  Types operator()(const op::Loop& op) const {
    expect_condition();
    ensure(op.body->inputs.size() + 1 == operands_.size() && op.body->outputs.size() <= operands_.size(),
           "a body does not fit its Loop");
    Types results;
    for (size_t i = 1; i < op.body->outputs.size(); ++i)
      results.push_back(op.body->type(op.body->inputs[i - 1]));
    return results;
  }

  Types operator()(const op::Composite& op) const { return {op.body->type(op.body->outputs.at(0).value)}; }
  Types operator()(const op::Custom& op) const { return op.results; }

 private:
  static bool surely_differ(const Dim& a, const Dim& b) { return is_equal(a, b) == 0; }

  const TensorType& at(int index) const {
    ensure(index < count_of(operands_), "an operand is missing");
    return *operands_[index];
  }

  Types like_first(Shape shape) const { return {{at(0).dtype, std::move(shape)}}; }

  void expect_dtype(int index, DType dtype) const {
    if (at(index).dtype != dtype)
      fail_invalid("an operand is {} where {} is needed", name_of(at(index).dtype), name_of(dtype));
  }

  void expect_rank(int index, int rank) const {
    if (at(index).rank() != rank)
      fail_invalid("an operand has shape {} where {} axes are needed", to_string(at(index).shape), rank);
  }

  void expect_axis(int axis) const {
    if (axis < 0 || axis >= at(0).rank())
      fail_invalid("the shape {} has no axis {}", to_string(at(0).shape), axis);
  }

  void expect_combinable(Fn fn) const {
    if (!accepts(fn, at(0).dtype)) fail_invalid("{} is not defined on {}", name_of(fn), name_of(at(0).dtype));
  }

  void expect_condition() const {
    expect_dtype(0, DType::kBool);
    expect_rank(0, 0);
  }

  Shape gathered_shape(int axis, int first_index) const {
    const int count = count_of(operands_) - first_index;
    expect_axis(axis);
    expect_axis(axis + count - 1);
    for (int i = first_index; i < count_of(operands_); ++i) {
      ensure(at(i) == TensorType{DType::kI64, at(first_index).shape}, "indices are int64 and of one shape");
    }
    Shape shape(at(0).shape.begin(), at(0).shape.begin() + axis);
    shape.insert(shape.end(), at(first_index).shape.begin(), at(first_index).shape.end());
    shape.insert(shape.end(), at(0).shape.begin() + axis + count, at(0).shape.end());
    return shape;
  }

  std::span<const TensorType* const> operands_;
};

void verify_node(const Graph& graph, NodeId id, std::unordered_set<int>& known_symbols) {
  const Node& node = graph.nodes[id];
  std::vector<const TensorType*> operands;
  for (const ValueId input : node.inputs) {
    ensure(graph.values.at(input).producer < id, "an operand is defined after its use");
    operands.push_back(&graph.type(input));
  }
  for (const Dim& symbol : node.defined_symbols()) {
    if (!symbol.is_constant()) known_symbols.insert(symbol.symbol()->id);
  }
  const Types types = infer_types(node.op, operands);
  ensure(types.size() == node.outputs.size(), "wrong result count");
  for (size_t i = 0; i < types.size(); ++i) {
    const Value& value = graph.values.at(node.outputs[i]);
    ensure(value.producer == id && value.type == types[i], "a result's type is stale");
    for (const Dim& dim : value.type.shape) {
      for (const Dim& symbol : dim.symbols()) {
        if (node.is<op::Input>()) known_symbols.insert(symbol.symbol()->id);
        ensure(known_symbols.contains(symbol.symbol()->id), "a symbol is used before it has a value");
      }
    }
  }
}

void verify_graph(const Graph& graph, std::string_view stage, std::unordered_set<int>& known_symbols) {
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    try {
      verify_node(graph, id, known_symbols);
    } catch (const Error& error) {
      fail_internal(fmt::format("after {}, {} (from {}) is broken: {}", stage, to_string(graph.nodes[id].op),
                                graph.nodes[id].describe(), error.what()));
    }
    for (const Graph* inner : subgraphs(graph.nodes[id].op)) verify_graph(*inner, stage, known_symbols);
  }
}

}  // namespace

Dim window_count(const Dim& extent, const Dim& size, int64_t stride, int64_t dilation) {
  if (stride < 1 || dilation < 1)
    fail_invalid("strides and dilations must be positive, not {} and {}", stride, dilation);
  return floor_div(extent - (size - 1) * dilation - 1, stride) + 1;
}

std::vector<TensorType> infer_types(const Op& op, std::span<const TensorType* const> operands) {
  Types types = std::visit(Inference(operands), op);
  for (const TensorType& type : types) {
    if (std::ranges::any_of(type.shape, [](const Dim& dim) { return dim.range().max < 0; })) {
      fail_invalid("the result would have the negative shape {}", to_string(type.shape));
    }
    // Refuses too many axes or elements.
    std::vector<int64_t> least;
    for (const Dim& dim : type.shape) least.push_back(std::max<int64_t>(dim.range().min, 0));
    element_count(least);
  }
  return types;
}

void verify(const Graph& graph, std::string_view stage) {
  std::unordered_set<int> known_symbols;
  verify_graph(graph, stage, known_symbols);
}

}  // namespace castiron
