#include "fusion/loop_emit.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/tensor_ops.h"
#include "fusion/overflow.h"

namespace castiron {
namespace {

using loop::Ref;

class Emitter {
 public:
  Emitter(BufferAssignment& assignment, const LoopGoal& goal, const ViewSource& view_of, Region& region)
      : assignment_(assignment),
        graph_(assignment.analysis().graph),
        goal_(goal),
        view_of_(view_of),
        region_(region),
        plan_(plan_loop(assignment, goal)),
        program_{plan_.outer, plan_.inner, {}},
        guards_(plan_.guards.size()) {}

  LoopProgram run(const std::optional<BufferSlice>& target) {
    for (auto each = plan_.entries.rbegin(); each != plan_.entries.rend(); ++each) {
      const auto& [value, entry] = *each;
      const Node& node = graph_.producer(value);
      if (entry.computed && !node.is_view() && !assignment_.analysis().is_free[value])
        merge_sources(region_.sources, node.sources);
      for (const Request& request : entry.requests)
        results_[value].push_back(entry.computed ? compute(node, request) : load(value, request));
    }
    const Ref result = results_.at(goal_.root)[0];
    if (target) {
      const int operand = operand_for(region_, assignment_, target->buffer, true);
      if (region_.operands[operand].dtype == DType::kF16)
        region_.operands[operand].if_overflows = overflow_message(assignment_.analysis(), goal_.root);
      add(loop::Store{operand, target->offset + offset_of(goal_.index, target->strides), result},
          program_.code[result].dtype);
    } else {
      program_.code.resize(result + 1);
    }
    return std::move(program_);
  }

 private:
  template <class Op>
  Ref add(Op op, DType dtype) {
    loop::Instruction instruction{std::move(op), register_type(dtype)};
    const auto is_inner = [&](const Dim& formula) {
      return std::ranges::any_of(program_.inner, [&](const loop::Axis& axis) {
        return !axis.variable.is_constant() && formula.depends_on(axis.variable.symbol()->id);
      });
    };
    instruction.inner =
        !std::is_same_v<Op, loop::Reduce> &&
        (std::ranges::any_of(instruction.formulas(), is_inner) ||
         std::ranges::any_of(instruction.arguments(), [&](Ref ref) { return program_.code[ref].inner; }));
    program_.code.push_back(std::move(instruction));
    return count_of(program_.code) - 1;
  }

  Ref literal(const Tensor& value) {
    return add(loop::Literal{converted(value, register_type(value.dtype()))}, value.dtype());
  }

  Ref formula(const Dim& dim) {
    if (!dim.is_constant()) return add(loop::Index{dim}, DType::kI64);
    const int64_t value = dim.value();
    return literal(tensor_of_ints({&value, 1}, {}));
  }

  Ref apply(Fn fn, std::vector<Ref> arguments) {
    const DType from = program_.code[arguments.back()].dtype;
    const DType to = gives_bool(fn) ? DType::kBool : from;
    return add(loop::Apply{fn, std::move(arguments), from, to}, to);
  }

  Ref both(std::optional<Ref> a, Ref b) { return a ? apply(Fn::kAnd, {*a, b}) : b; }

  // Narrow integers are computed in wide registers, and must wrap before anything else sees them.
  Ref wrapped(Ref value, DType dtype) {
    if (!is_integer(dtype) || register_type(dtype) == dtype) return value;
    return add(loop::Apply{Fn::kCast, {value}, register_type(dtype), dtype}, dtype);
  }

  std::optional<Ref> guard(int number) {
    if (number != 0 && !guards_[number]) {
      std::optional<Ref> holds = guard(plan_.guards[number].parent);
      for (const loop::InRange& test : plan_.guards[number].tests)
        holds = both(holds, add(test, DType::kBool));
      guards_[number] = holds;
    }
    return guards_[number];
  }

  Ref load(ValueId value, const Request& request) {
    const BufferSlice& location = assignment_.of(value);
    const loop::Load load{operand_for(region_, assignment_, location.buffer),
                          location.offset + offset_of(request.index, location.strides), std::nullopt,
                          guard(request.guard)};
    return add(load, graph_.type(value).dtype);
  }

  Ref operand(const Node& node, const Request& request, int index) const {
    return results_.at(node.inputs[index])[request.operands[index]];
  }

  Ref compute(const Node& node, const Request& request) {
    const DType dtype = graph_.type(node.outputs[0]).dtype;
    if (node.is_view()) return operand(node, request, 0);
    if (node.is<op::MatMul, op::Conv>()) return add(loop::Accumulator{}, dtype);
    if (node.is<op::Iota>()) return formula(request.index[0]);
    if (node.is<op::Pad, op::Concat>()) return choose(node, request, dtype);
    if (const auto* constant = node.as<op::Constant>())
      return literal(element_at(constant->weight.stored(), 0));
    if (const auto* dims = node.as<op::DimValue>()) return look_up(*dims, request);
    if (const auto* gather = node.as<op::Gather>()) return fetch(node, *gather, request);
    if (const auto* reduce = node.as<op::Reduce>())
      return wrapped(add(loop::Reduce{reduce->fn, operand(node, request, 0)}, dtype), dtype);
    const Fn fn = node.as<op::Map>()->fn;
    std::vector<Ref> arguments;
    for (int i = 0; i < count_of(node.inputs); ++i) arguments.push_back(operand(node, request, i));
    if (fn == Fn::kNarrow) return narrow(node, arguments[0], guard(request.guard));
    if (fn >= Fn::kCast)
      return add(loop::Apply{fn, std::move(arguments), graph_.type(node.inputs[0]).dtype, dtype}, dtype);
    const Ref result = apply(fn, std::move(arguments));
    return fn == Fn::kSelect || fn == Fn::kMin || fn == Fn::kMax ? result : wrapped(result, dtype);
  }

  Ref cast(Ref value, DType from, DType to) { return add(loop::Apply{Fn::kCast, {value}, from, to}, to); }

  Ref narrow(const Node& node, Ref value, std::optional<Ref> exists) {
    const DType from = graph_.type(node.inputs[0]).dtype;
    const DType to = graph_.type(node.outputs[0]).dtype;
    const Ref result = cast(value, from, to);
    const auto is_infinite = [&](Ref x) {
      return apply(Fn::kEqual, {apply(Fn::kAbs, {x}), literal(highest_value(program_.code[x].dtype))});
    };
    const DType wide = from == DType::kU64 ? from : DType::kI64;
    Ref fits = 0;
    if (is_float(from)) {
      fits = apply(Fn::kEqual, {is_infinite(value), is_infinite(result)});
    } else {
      fits = apply(Fn::kEqual, {cast(value, from, wide), cast(result, to, wide)});
      if (is_unsigned(from) && !is_unsigned(to))
        fits = both(fits, apply(Fn::kLessEqual, {literal(Tensor(to, {})), result}));
    }
    check(fits, exists,
          fmt::format("{}: a value is beyond the range of {}; feed smaller ones, or change {}",
                      node.describe(), name_of(to), spelled("--io-format")));
    return result;
  }

  void check(Ref holds, std::optional<Ref> exists, std::string message) {
    add(loop::Check{exists ? apply(Fn::kOr, {holds, apply(Fn::kNot, {*exists})}) : holds,
                    count_of(region_.messages)},
        DType::kBool);
    region_.messages.push_back(std::move(message));
  }

  // The first operand whose guard holds. The last one needs no test.
  Ref choose(const Node& node, const Request& request, DType dtype) {
    std::optional<Ref> result;
    for (int i = count_of(node.inputs) - 1; i >= 0; --i) {
      if (request.operands[i] < 0) continue;
      const int own = plan_.entries.at(node.inputs[i]).requests[request.operands[i]].guard;
      const Ref value = operand(node, request, i);
      result =
          !result || own == request.guard ? value : apply(Fn::kSelect, {guard(own).value(), value, *result});
    }
    return result ? *result : literal(Tensor(dtype, {}));
  }

  Ref look_up(const op::DimValue& dims, const Request& request) {
    const Dim position = offset_of(request.index, row_major_strides(to_shape(dims.shape)));
    std::optional<Ref> result;
    for (int i = 0; i < count_of(dims.elements); ++i) {
      if (i < position.range().min || i > position.range().max) continue;
      const Ref element = formula(dims.elements[i]);
      result = result
                   ? apply(Fn::kSelect, {add(loop::InRange{position - i, 1}, DType::kBool), element, *result})
                   : element;
    }
    const Ref wide = result ? *result : formula(0);
    return dims.dtype == DType::kI64
               ? wide
               : add(loop::Apply{Fn::kCast, {wide}, DType::kI64, dims.dtype}, dims.dtype);
  }

  Ref fetch(const Node& node, const op::Gather& gather, const Request& request) {
    const View data = view_of_(node.inputs[0]);
    const int count = count_of(node.inputs) - 1;
    const std::optional<Ref> exists = guard(request.guard);
    std::optional<Ref> valid;
    std::optional<Ref> gathered;
    const Ref zero = formula(0);
    for (int i = 0; i < count; ++i) {
      const Ref extent = formula(data.shape[gather.axis + i]);
      Ref index = operand(node, request, i + 1);
      if (gather.wraps)
        index =
            apply(Fn::kSelect, {apply(Fn::kLess, {index, zero}), apply(Fn::kAdd, {index, extent}), index});
      valid = both(
          valid, apply(Fn::kAnd, {apply(Fn::kLessEqual, {zero, index}), apply(Fn::kLess, {index, extent})}));
      const Dim& stride = data.strides[gather.axis + i];
      const Ref step = stride == 1 ? index : apply(Fn::kMul, {index, formula(stride)});
      gathered = gathered ? apply(Fn::kAdd, {*gathered, step}) : step;
    }
    check(*valid, exists, index_message(graph_, node, gather.axis, 1));
    Index index(request.index.begin(), request.index.begin() + gather.axis);
    index.resize(index.size() + count);
    index.insert(index.end(), request.index.begin() + gather.axis + graph_.type(node.inputs[1]).rank(),
                 request.index.end());
    return add(loop::Load{data.operand, data.offset + offset_of(index, data.strides), gathered,
                          both(exists, *valid)},
               graph_.type(node.outputs[0]).dtype);
  }

  BufferAssignment& assignment_;
  const Graph& graph_;
  const LoopGoal& goal_;
  const ViewSource& view_of_;
  Region& region_;
  LoopPlan plan_;
  LoopProgram program_;
  std::vector<std::optional<Ref>> guards_;
  std::map<ValueId, std::vector<Ref>> results_;
};

}  // namespace

std::string index_message(const Graph& graph, const Node& node, int axis, int first_index) {
  const Shape& data = graph.type(node.inputs[0]).shape;
  ValueId origin = node.inputs[first_index];
  while (graph.producer(origin).is_view() || graph.producer(origin).is_map(Fn::kCast))
    origin = graph.producer(origin).inputs[0];
  const std::string& name = graph.values[origin].name;
  const auto indexed = std::span(data).subspan(axis, node.inputs.size() - first_index);
  return fmt::format("{}: an index{} is out of range for the extent {}; check the values that were fed",
                     node.describe(), name.empty() ? "" : " in '" + name + "'",
                     indexed.size() == 1 ? indexed[0].to_string() : to_string(indexed));
}

LoopProgram emit_loop(BufferAssignment& assignment, const LoopGoal& goal,
                      const std::optional<BufferSlice>& target, const ViewSource& view_of, Region& region) {
  return Emitter(assignment, goal, view_of, region).run(target);
}

}  // namespace castiron
