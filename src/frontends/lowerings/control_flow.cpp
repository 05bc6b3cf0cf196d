#include "frontends/lowerings/control_flow.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"
#include "ir/print.h"
#include "ir/rewrite.h"

namespace castiron {
namespace {

// Whether the value is surely true in every iteration.
bool is_true(Val condition) {
  if (!condition) return true;
  const std::optional<Shape> known = condition.builder().known_dims(condition);
  return known && known->front() == 1;
}

Dim merged_extent(Builder& builder, const Dim& a, const Dim& b) {
  return builder.symbols().add({.name = "the size of a branch's result",
                                .min = std::max<int64_t>(std::min(a.range().min, b.range().min), 0),
                                .max = std::min(std::max(a.range().max, b.range().max), kUnbounded),
                                .opt = std::max(a.opt(), b.opt())});
}

}  // namespace

Nested::Nested(Builder& outer) : outer_(outer), inner_(outer.graph().symbols) {
  inner_.set_sources(outer.sources());
}

Val Nested::capture(Val value) {
  if (&value.builder() != &outer_) value = enclosing_->capture(value);
  if (const auto found = inside_.find(value.id()); found != inside_.end()) return found->second;
  Val& inside = inside_[value.id()];
  if (outer_.can_fold(value)) return inside = inner_.add(outer_.fold(value).node().op);
  if (value.node().is<op::DimValue>()) return inside = inner_.add(value.node().op);
  captured_.push_back(value);
  return inside = inner_.input("", value.type());
}

Val Nested::iteration_within(Val around) {
  constexpr double kLargePrime = 2147483659;
  // Unsigned, because this may wrap around, which a formula never does.
  const Val outer = cast(capture(around), DType::kU64);
  return iteration_ ? outer * kLargePrime + cast(iteration_, DType::kU64) : outer;
}

Dim Nested::add_symbol(Symbol symbol) {
  return own_symbols_.emplace_back(inner_.symbols().add(std::move(symbol)));
}

bool Nested::is_outer(const Dim& dim) const {
  if (dim.is_constant()) return true;
  const auto uses = [&](const Dim& symbol) {
    return !symbol.is_constant() && dim.depends_on(symbol.symbol()->id);
  };
  return std::ranges::none_of(own_symbols_, uses) &&
         std::ranges::none_of(inner_.graph().nodes, [&](const Node& node) {
           return std::ranges::any_of(node.defined_symbols(), uses);
         });
}

std::shared_ptr<const Graph> Nested::finish(std::vector<Val> parameters, std::span<const Val> operands,
                                            std::span<const Val> results) {
  // Inputs were added as the need arose. A copy puts them first, and in order.
  for (const Val operand : operands) parameters.push_back(capture(operand));
  Builder ordered(outer_.graph().symbols);
  std::unordered_map<ValueId, Val> inputs;
  for (const Val parameter : parameters) inputs[parameter.id()] = ordered.input("", parameter.type());
  std::vector<Val> arguments;
  for (const ValueId input : inner_.graph().inputs) arguments.push_back(inputs.at(input));
  for (const Val result : results) inner_.add_output("", result);
  for (const Val result : inline_graph(ordered, inner_.finish(), arguments)) ordered.add_output("", result);
  return std::make_shared<const Graph>(ordered.finish());
}

std::vector<Val> add_if(Val condition, const Branch& then_branch, const Branch& else_branch) {
  Builder& builder = condition.builder();
  op::If node;
  for (size_t i = 0; i < then_branch.results.size(); ++i) {
    TensorType type = then_branch.results[i].type();
    const TensorType other = else_branch.results.at(i).type();
    if (type.dtype != other.dtype || type.rank() != other.rank()) {
      fail_unsupported("one branch gives {} and the other {}, but types and ranks are fixed in a plan",
                       to_string(type), to_string(other));
    }
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == other.shape[axis]) continue;
      type.shape[axis] =
          node.symbols.emplace_back(merged_extent(builder, type.shape[axis], other.shape[axis]));
    }
    node.results.push_back(std::move(type));
  }
  std::vector<Val> operands = then_branch.nested.captured();
  for (const Val value : else_branch.nested.captured()) {
    if (!contains(operands, value)) operands.push_back(value);
  }
  node.then_branch = then_branch.nested.finish({}, operands, then_branch.results);
  node.else_branch = else_branch.nested.finish({}, operands, else_branch.results);
  operands.insert(operands.begin(), reshape(condition, {}));
  return builder.add_multi(std::move(node), operands);
}

LoopBuilder::LoopBuilder(Builder& outer, Val trip_count, Val condition)
    : body_(outer), condition_(condition) {
  if (trip_count) {
    trip_count_ = outer.read_dims(trip_count, {.name = "the trip count", .min = -kUnbounded, .opt = 8})[0];
    trip_count_ = max(*trip_count_, 0);
  }
  symbols_.push_back(body_.add_symbol({.name = "the iteration", .opt = 0}));
  body_.iteration_ = body_.builder().dim_value(symbols_[0]);
}

Val LoopBuilder::carry(Val initial, const std::vector<int>& varying) {
  constexpr int64_t kOptExtent = 8;
  TensorType type = initial.type();
  for (const int axis : varying) {
    type.shape[axis] = symbols_.emplace_back(body_.add_symbol(
        {.name = "the size of a loop's value", .opt = std::max(type.shape[axis].opt(), kOptExtent)}));
  }
  initial_.push_back(initial);
  return parameters_.emplace_back(body_.builder().input("", type));
}

// With a known `count` each item is written into its place; otherwise the stack grows.
Val LoopBuilder::collect(Val item, const std::optional<Dim>& count) {
  Shape shape{count.value_or(0)};
  std::vector<int> varying;
  for (const Dim& extent : item.shape()) {
    if (!body_.is_outer(extent)) varying.push_back(count_of(shape));
    shape.push_back(body_.is_outer(extent) ? extent : 0);
  }
  std::vector<int> changing = varying;
  if (!count) changing.push_back(0);
  Val stacked = carry(full(body_.outer(), shape, 0, item.dtype()), changing);
  // An extent that only the body knows starts as 0, and takes its value in the first iteration.
  for (const int axis : varying) {
    const Dim have = stacked.dim(axis);
    const Dim want = item.dim(axis - 1);
    item.builder().require(max(is_equal(have, want), is_equal(have, 0)),
                           "a stacked result changes its extent from {} to {} between iterations",
                           {have, want});
    stacked = pad_axis(stacked, axis, 0, want - have);
  }
  return count ? scatter(stacked, item, {body_.iteration()}, 0) : concat({stacked, unsqueeze(item, 0)}, 0);
}

LoopBuilder::Results LoopBuilder::finish(Val condition, std::vector<Val> next,
                                         std::span<const Val> collected) {
  Builder& outer = body_.outer();
  const auto carried_count = std::ssize(next);
  const bool is_counted = is_true(condition_) && is_true(condition);
  for (const Val item : collected) next.push_back(collect(item, is_counted ? trip_count_ : std::nullopt));

  Val starts = condition_ ? condition_ : outer.scalar(1, DType::kBool);
  Val goes_on = condition ? condition : body_.builder().scalar(1, DType::kBool);
  if (trip_count_) {
    const Val has_trips = outer.dim_value(is_less(0, *trip_count_), DType::kBool);
    const Val has_more = body_.builder().dim_value(is_less(symbols_[0] + 1, *trip_count_), DType::kBool);
    starts = is_true(starts) ? has_trips : starts & has_trips;
    goes_on = is_true(goes_on) ? has_more : goes_on & has_more;
  }
  next.insert(next.begin(), goes_on);
  std::vector<Val> operands{starts};
  operands.insert(operands.end(), initial_.begin(), initial_.end());
  const std::vector<Val> invariants = body_.captured();
  operands.insert(operands.end(), invariants.begin(), invariants.end());
  const std::vector<Val> results =
      outer.add_multi(op::Loop{body_.finish(parameters_, invariants, next), symbols_}, operands);
  const auto first_stacked = results.begin() + carried_count;
  return {{results.begin(), first_stacked}, {first_stacked, results.end()}};
}

}  // namespace castiron
