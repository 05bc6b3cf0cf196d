#include "ir/evaluate.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "ir/evaluate_math.h"
#include "ir/print.h"

namespace castiron {
namespace {

using Tensors = std::vector<Tensor>;

// Binds the symbols among `defined` that stand in `type` to the tensor's extents.
void bind_extents(const TensorType& type, const Tensor& tensor, std::span<const Dim> defined,
                  SymbolValues& symbols) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (std::ranges::find(defined, type.shape[axis]) != defined.end())
      symbols.bind(type.shape[axis], tensor.shape()[axis]);
  }
}

Tensors run_graph(const Graph& graph, std::span<const Tensor> inputs, SymbolValues& symbols) {
  Tensors values(graph.values.size());
  std::vector<int> uses = graph.use_counts();
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) {
    if (node.is<op::Input>()) continue;
    Tensors operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(values[input]);
      if (--uses[input] == 0) values[input] = Tensor();
    }
    Tensors results = evaluate_node(graph, node, operands, symbols);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
  }
  Tensors outputs;
  for (const Output& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

Tensors run_if(const op::If& op, std::span<const Tensor> operands, SymbolValues& symbols) {
  Tensors results = run_graph(operands[0].values<bool>()[0] ? *op.then_branch : *op.else_branch,
                              operands.subspan(1), symbols);
  for (size_t i = 0; i < results.size(); ++i) bind_extents(op.results[i], results[i], op.symbols, symbols);
  return results;
}

Tensors run_loop(const op::Loop& op, std::span<const Tensor> operands, SymbolValues& symbols) {
  const Graph& body = *op.body;
  const auto carried = std::ssize(body.outputs) - 1;
  Tensors state(operands.begin(), operands.end());
  for (int64_t index = 0;; ++index) {
    check_interrupt();
    symbols.bind(op.index(), index);
    for (int i = 0; i < carried; ++i)
      bind_extents(body.type(body.inputs[i]), state[i + 1], op.symbols, symbols);
    if (!state[0].values<bool>()[0]) return {state.begin() + 1, state.begin() + 1 + carried};
    std::ranges::move(run_graph(body, std::span(state).subspan(1), symbols), state.begin());
  }
}

void read_sizes(const op::ReadSizes& op, const Tensor& sizes, SymbolValues& symbols) {
  for (size_t i = 0; i < op.symbols.size(); ++i) {
    const int64_t value = std::clamp(sizes.values<int64_t>()[i], -kUnbounded, kUnbounded);
    const Interval range = op.symbols[i].range();
    if (value < range.min || value > range.max)
      fail_invalid("{} is out of range for {}", value, op.symbols[i].to_string());
    symbols.bind(op.symbols[i], value);
  }
}

void check(const op::Require& op, const SymbolValues& symbols) {
  if (symbols(op.condition) != 0) return;
  std::vector<std::string> shown;
  for (const Dim& dim : op.shown) shown.push_back(std::to_string(symbols(dim)));
  fail_invalid("{}", fill_placeholders(op.message, shown));
}

Tensor count_up(int64_t extent) {
  Tensor result(DType::kI64, {extent});
  std::iota(result.values<int64_t>().begin(), result.values<int64_t>().end(), 0);
  return result;
}

Tensors compute(const Graph& graph, const Node& node, std::span<const Tensor> x, SymbolValues& symbols) {
  const auto shape = [&] { return symbols(graph.type(node.outputs[0]).shape); };
  return std::visit(
      Overloaded{
          [&](const op::Constant& op) { return Tensors{op.weight.values()}; },
          [&](const op::Iota& op) { return Tensors{count_up(symbols(op.extent))}; },
          [&](const op::RandomState&) { return Tensors{Tensor(DType::kU64, {2})}; },
          [&](const op::DimValue& op) {
            return Tensors{tensor_of_ints(symbols(op.elements), op.shape, op.dtype)};
          },
          [&](const op::Map& op) { return Tensors{mapped(op.fn, op.dtype, x)}; },
          [&](const op::Reduce& op) { return Tensors{evaluate_reduce(op, x[0], shape())}; },
          [&](const op::Scan& op) { return Tensors{evaluate_scan(op, x[0])}; },
          [&](const op::TopK& op) { return evaluate_top_k(op, x[0], shape()); },
          [&](const op::MatMul&) { return Tensors{evaluate_matmul(x[0], x[1], shape())}; },
          [&](const op::Conv& op) { return Tensors{evaluate_conv(op, x[0], x[1], shape(), symbols)}; },
          [&](const op::Nms&) { return Tensors{evaluate_nms(x)}; },
          [&](const op::ReadSizes& op) {
            read_sizes(op, x[0], symbols);
            return Tensors{};
          },
          [&](const op::Require& op) {
            check(op, symbols);
            return Tensors{};
          },
          [&](const op::If& op) { return run_if(op, x, symbols); },
          [&](const op::Loop& op) { return run_loop(op, x, symbols); },
          [&](const op::Composite& op) { return run_graph(*op.body, x, symbols); },
          [&](const op::Custom& op) -> Tensors {
            fail_unsupported("the reference evaluator cannot run the custom operator '{}'", op.name);
          },
          [&](const auto&) { return Tensors{move_elements(node.op, x, shape(), symbols)}; },
      },
      node.op);
}

}  // namespace

void SymbolValues::bind(const Dim& dim, int64_t value) {
  if (const Symbol* symbol = dim.symbol()) values_[symbol->id] = value;
}

int64_t SymbolValues::operator()(const Dim& dim) const {
  return dim.evaluate([&](const Symbol& symbol) {
    const auto found = values_.find(symbol.id);
    if (found == values_.end()) fail_internal("the symbol " + symbol.name + " has no value");
    return found->second;
  });
}

std::vector<int64_t> SymbolValues::operator()(const Shape& shape) const {
  std::vector<int64_t> extents;
  for (const Dim& dim : shape) extents.push_back((*this)(dim));
  return extents;
}

std::vector<Tensor> evaluate_node(const Graph& graph, const Node& node, std::span<const Tensor> operands,
                                  SymbolValues& symbols) {
  check_interrupt();
  try {
    return compute(graph, node, operands, symbols);
  } catch (const Error& error) {
    if (node.sources.empty() || node.is<op::Composite>()) throw;
    throw Error(error.kind(), node.describe() + ": " + error.what());
  }
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  ensure(inputs.size() == graph.inputs.size(), "wrong input count");
  SymbolValues symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.type(graph.inputs[i]);
    if (type.shape.size() == inputs[i].shape().size()) bind_extents(type, inputs[i], type.shape, symbols);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& value = graph.values[graph.inputs[i]];
    if (value.type.dtype != inputs[i].dtype() || value.type.shape.size() != inputs[i].shape().size() ||
        symbols(value.type.shape) != inputs[i].shape()) {
      fail_invalid("input '{}' takes {}, not {} {}", value.name, to_string(value.type),
                   name_of(inputs[i].dtype()), shape_text(inputs[i].shape()));
    }
  }
  return run_graph(graph, inputs, symbols);
}

double products_per_result(const Graph& graph, const Node& node) {
  if (node.is<op::MatMul>()) return static_cast<double>(graph.type(node.inputs[0]).shape.back().value());
  if (!node.is<op::Conv>()) return 0;
  return static_cast<double>(product(std::span(graph.type(node.inputs[1]).shape).subspan(1)).value());
}

}  // namespace castiron
