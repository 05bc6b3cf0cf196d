// The proof is by induction over the nodes. Each value must be one of two things:
//
// - Shared: neither its shape nor its elements depend on the batch, as with a weight or a causal mask.
// - Batched: one axis is a multiple of the batch size, and each position on it belongs to one row. The
//   elements that belong to a row are the whole value in a run on that row alone.
//
// The first value that is neither ends the proof.
#include "compiler/independent_rows.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/numeric.h"

namespace castiron {
namespace {

constexpr int kShared = -1;

// Where the rows are in a value.
struct Rows {
  int axis = kShared;
  // Of `axis`.
  Dim extent;
  // Position p of the axis belongs to row (p / run) % batch. So where [batch, length] was merged, the run is
  // the length, and where [length, batch] was, it is 1. None if the value fits any such division of its axis:
  // it is constant along the axis, or `is_position`.
  std::optional<Dim> run;
  // Each element is its own position on the axis, as in an Iota. That differs from a run on one row, so such
  // a value may serve only as the index by which each row of a Gather or Scatter finds itself.
  bool is_position = false;
};

using RowsOfValues = std::vector<Rows>;

// Tells how dims depend on the batch size. The inputs' first extents all become one symbol, which is
// positive, and that simplifies most of the formulas which exporters write.
class BatchSize {
 public:
  void add_batch_symbol(const Symbol& symbol) { batch_ids_.insert(symbol.id); }

  // For symbols whose values are the same for a batch and for each of its rows. Any symbol that is never
  // added counts as depending on the batch.
  void add_shared_symbols(std::span<const Dim> dims) {
    for (const Dim& dim : dims) {
      if (dim.symbol() != nullptr && !batch_ids_.contains(dim.symbol()->id))
        shared_ids_.insert(dim.symbol()->id);
    }
  }

  const Dim& symbol() const { return batch_; }

  const Dim& simplified(const Dim& dim) {
    const auto [entry, is_new] = simplified_.try_emplace(dim.hash());
    if (is_new) {
      entry->second = dim.substitute([&](const Symbol& symbol) {
        return batch_ids_.contains(symbol.id) ? std::optional(batch_) : std::nullopt;
      });
    }
    return entry->second;
  }

  bool is_shared(const Dim& dim) {
    return dim.is_constant() || std::ranges::all_of(simplified(dim).symbols(), [&](const Dim& symbol) {
             return shared_ids_.contains(symbol.symbol()->id);
           });
  }

  bool are_shared(std::span<const Dim> dims) {
    return std::ranges::all_of(dims, [&](const Dim& dim) { return is_shared(dim); });
  }

  // The shared dim that gives `dim` when it is multiplied by the batch size.
  std::optional<Dim> per_row(const Dim& dim) {
    const Dim one_row = simplified(dim).substitute(batch_, 1);
    return is_shared(one_row) && one_row * batch_ == simplified(dim) ? std::optional(one_row) : std::nullopt;
  }

  // Whether a condition holds for a batch just when it holds for one row. The usual one compares two
  // multiples of the batch size, such as the element counts of a reshape.
  bool holds_alike(const Dim& condition) {
    return std::ranges::all_of(simplified(condition).terms(), [&](const Term& term) {
      return std::ranges::all_of(term.factors, [&](const auto& atom) { return holds_alike(atom); });
    });
  }

 private:
  bool holds_alike(const std::shared_ptr<const Atom>& atom) {
    if (const auto known = alike_.find(atom->hash); known != alike_.end()) return known->second;
    const auto operand_is_alike = [&](const Dim& operand) { return holds_alike(operand); };
    const bool is_alike = atom->kind == Atom::Kind::kSymbol
                              ? is_shared(Dim(atom))
                              : tests_sign(*atom) || std::ranges::all_of(atom->operands, operand_is_alike);
    return alike_[atom->hash] = is_alike;
  }

  // is_less() writes "0 < x" as min(max(x, 0), 1), without the max where x is never negative. A positive
  // factor of x does not change that.
  bool tests_sign(const Atom& atom) {
    const auto is_multiple = [&](const Dim& dim) { return per_row(dim).has_value(); };
    const auto is_clamped_multiple = [&](const Dim& dim) {
      const bool is_max = dim.atom() != nullptr && dim.atom()->kind == Atom::Kind::kMax;
      return dim.range().min >= 0 &&
             (is_max ? std::ranges::all_of(dim.atom()->operands, is_multiple) : is_multiple(dim));
    };
    return atom.kind == Atom::Kind::kMin && contains(atom.operands, Dim(1)) &&
           std::ranges::all_of(atom.operands, [&](const Dim& x) { return x == 1 || is_clamped_multiple(x); });
  }

  // No symbol of a graph has a negative id.
  Dim batch_{Symbol{.id = -1, .name = "batch", .min = 1}};
  std::unordered_set<int> batch_ids_, shared_ids_;
  std::unordered_map<uint64_t, Dim> simplified_;
  std::unordered_map<uint64_t, bool> alike_;
};

// Makes `result` divide its axis into rows as `operand` does. False if it already does so in another way.
bool take_run(Rows& result, const Rows& operand) {
  if (!result.run) result.run = operand.run;
  return !operand.run || result.run == operand.run;
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

// The rows of a graph's outputs, given those of its inputs; none if the proof fails.
std::optional<RowsOfValues> follow_rows(const Graph& graph, std::span<const Rows> inputs, BatchSize& batch);

// The batched axis that a shape shows; none if the batch size is in it in any other way.
std::optional<Rows> rows_in_shape(const Shape& shape, BatchSize& batch) {
  Rows rows;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (batch.is_shared(shape[axis])) continue;
    if (rows.axis != kShared || !batch.per_row(shape[axis])) return std::nullopt;
    rows = {axis, batch.simplified(shape[axis])};
  }
  return rows;
}

// The rule for each primitive that has a batched result. The result's shape has already shown its batched
// axis; a rule says which axis of each operand that comes from, and sets the rest of `result`.
class BatchedNode {
 public:
  BatchedNode(const Graph& graph, const Node& node, std::span<const Rows> operands, Rows& result,
              BatchSize& batch)
      : graph_(graph), node_(node), operands_(operands), result_(result), axis_(result.axis), batch_(batch) {}

  bool operator()(const op::Iota&) const {
    result_.is_position = true;
    return true;
  }

  bool operator()(const op::Map& op) const {
    const bool keeps_positions = op.fn == Fn::kCast && (op.dtype == DType::kI32 || op.dtype == DType::kI64);
    return keeps_positions ? views(axis_) : all_from(0, axis_);
  }

  // In row-major order, the elements pass through all the rows a number of times, whatever the shape: once
  // for [batch, length], and `length` times for [length, batch].
  bool operator()(const op::Reshape& op) const {
    const Rows& operand = operands_[0];
    if (operand.axis == kShared) return false;
    const Dim old_outer = elements_before(operand_shape(0), operand.axis);
    const Dim new_outer = elements_before(op.shape, axis_);
    if (old_outer == new_outer && operand.extent == result_.extent) return views(operand.axis);
    if (operand.is_position) return false;
    const Dim old_per_row = batch_.per_row(operand.extent).value();
    const std::optional<Dim> old_passes = exact_quotient(old_per_row, operand.run.value_or(old_per_row));
    const std::optional<Dim> new_passes =
        old_passes ? exact_quotient(old_outer * *old_passes, new_outer) : std::nullopt;
    if (new_passes) result_.run = exact_quotient(batch_.per_row(result_.extent).value(), *new_passes);
    return result_.run.has_value();
  }

  bool operator()(const op::Transpose& op) const { return views(op.permutation[axis_]); }

  bool operator()(const op::Broadcast&) const {
    return operands_[0].axis == kShared ? operand_shape(0)[axis_] == 1 : views(axis_);
  }

  bool operator()(const op::Slice& op) const {
    return batch_.simplified(op.starts[axis_]) == 0 && op.steps[axis_] == 1 && views(axis_);
  }

  bool operator()(const op::Pad& op) const { return op.before[axis_] == 0 && from(0, axis_); }

  bool operator()(const op::Concat& op) const { return op.axis != axis_ && all_from(0, axis_); }

  bool operator()(const op::Window& op) const {
    const auto slides_over_rows = [&](const op::Window::Axis& window) { return window.axis == axis_; };
    return std::ranges::none_of(op.axes, slides_over_rows) && from(0, axis_);
  }

  bool operator()(const op::Gather& op) const {
    const int index_count = count_of(operands_) - 1;
    const int index_rank = count_of(operand_shape(1));
    if (axis_ < op.axis) return from(0, axis_) && all_from(1, kShared);
    if (axis_ >= op.axis + index_rank)
      return from(0, axis_ - index_rank + index_count) && all_from(1, kShared);
    // The indices are batched. They read a shared table, or else each row reads itself.
    if (operands_[0].axis == kShared) return all_from(1, axis_ - op.axis);
    return from(0, operands_[0].axis) && stays_in_own_row(1, op.axis, axis_ - op.axis);
  }

  bool operator()(const op::Scatter& op) const {
    const int index_count = count_of(operands_) - 2;
    const int index_rank = count_of(operand_shape(2));
    if (!from(0, axis_)) return false;
    if (axis_ < op.axis) return from(1, axis_) && all_from(2, kShared);
    if (axis_ >= op.axis + index_count)
      return from(1, axis_ - index_count + index_rank) && all_from(2, kShared);
    const int index_axis = operands_[2].axis;
    return from(1, op.axis + index_axis) && stays_in_own_row(2, op.axis, index_axis);
  }

  bool operator()(const op::Reduce&) const { return from(0, axis_); }
  bool operator()(const op::Scan& op) const { return op.axis != axis_ && from(0, axis_); }
  bool operator()(const op::TopK& op) const { return op.axis != axis_ && from(0, axis_); }

  // The rows may be on a batch axis, on M or on N, but not on K.
  bool operator()(const op::MatMul&) const {
    const int m = count_of(operand_shape(0)) - 2;
    return from(0, axis_ == m + 1 ? kShared : axis_) && from(1, axis_ == m ? kShared : axis_);
  }

  bool operator()(const op::Conv&) const { return axis_ == 0 && from(0, 0) && from(1, kShared); }

  template <class Other>
  bool operator()(const Other&) const {
    return false;
  }

 private:
  const Shape& operand_shape(int index) const { return graph_.type(node_.inputs[index]).shape; }

  Dim elements_before(const Shape& shape, int axis) const {
    return batch_.simplified(product(std::span(shape).first(axis)));
  }

  bool lines_up(int index, int axis) const {
    const Rows& operand = operands_[index];
    return operand.axis == axis && (axis == kShared || operand.extent == result_.extent);
  }

  // Whether the operand has its rows on `axis`, just as the result has them on its own.
  bool from(int index, int axis) const {
    return lines_up(index, axis) && !operands_[index].is_position && take_run(result_, operands_[index]);
  }

  bool all_from(int first, int axis) const {
    for (int index = first; index < count_of(operands_); ++index) {
      if (!from(index, axis)) return false;
    }
    return true;
  }

  // As from(), for a primitive that changes no element of its one operand, so that positions stay positions.
  bool views(int axis) const {
    result_.is_position = operands_[0].is_position;
    return lines_up(0, axis) && take_run(result_, operands_[0]);
  }

  // Whether the index for the data's batched axis is the position itself. The indices are the operands from
  // `first` on, are batched on `index_axis`, and stand for the data's axes from `data_axis` on.
  bool stays_in_own_row(int first, int data_axis, int index_axis) const {
    const int own = first + operands_[0].axis - data_axis;
    if (own < first || own >= count_of(operands_) || !operands_[own].is_position) return false;
    for (int index = first; index < count_of(operands_); ++index) {
      if (!(index == own ? lines_up(index, index_axis) : from(index, index_axis))) return false;
    }
    return true;
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const Rows> operands_;
  Rows& result_;
  int axis_;
  BatchSize& batch_;
};

// Whether all that a primitive reads, beside its operands and its result's shape, is the same for a batch as
// for one row.
bool has_shared_attributes(const Op& op, BatchSize& batch) {
  return std::visit(
      Overloaded{
          [&](const op::DimValue& dims) { return batch.are_shared(dims.elements); },
          [&](const op::Slice& slice) { return batch.are_shared(slice.starts); },
          [&](const op::Pad& pad) { return batch.are_shared(pad.before) && batch.are_shared(pad.after); },
          [&](const op::Conv& conv) { return batch.are_shared(conv.before) && batch.are_shared(conv.after); },
          [&](const op::Require& check) { return batch.holds_alike(check.condition); },
          // Rows would share their random numbers, or draw them by position.
          [](const op::RandomState&) { return false; },
          // A plugin may keep state, or draw random numbers.
          [](const op::Custom&) { return false; },
          [](const auto&) { return true; },
      },
      op);
}

// Whether `actual` may stand where `expected` is assumed. A run that `expected` leaves open is set.
bool conforms(const Rows& actual, Rows& expected) {
  return !actual.is_position && actual.axis == expected.axis && actual.extent == expected.extent &&
         take_run(expected, actual);
}

// The condition has rank 0, so it is shared, and a batch takes the branch that each of its rows would take.
bool follow_if(const op::If& op, std::span<const Rows> operands, RowsOfValues& results, BatchSize& batch) {
  for (const Graph* branch : {op.then_branch.get(), op.else_branch.get()}) {
    const std::optional<RowsOfValues> given = follow_rows(*branch, operands.subspan(1), batch);
    if (!given || !std::ranges::equal(*given, results, conforms)) return false;
  }
  return true;
}

// Likewise the trip count is shared. The body is visited once, to show that it keeps what is assumed of the
// carried values: that they have their rows where the initial values do, and in the usual order where an
// initial value, such as zeros, does not say.
bool follow_loop(const op::Loop& op, std::span<const Rows> operands, RowsOfValues& carried,
                 BatchSize& batch) {
  if (!std::ranges::equal(operands.subspan(1, carried.size()), carried, conforms)) return false;
  for (Rows& rows : carried) {
    if (rows.axis != kShared && !rows.run) rows.run = batch.per_row(rows.extent);
  }
  RowsOfValues inputs(operands.begin() + 1, operands.end());
  std::ranges::copy(carried, inputs.begin());
  const std::optional<RowsOfValues> next = follow_rows(*op.body, inputs, batch);
  return next && std::ranges::equal(std::span(*next).subspan(1), carried, conforms);
}

std::optional<RowsOfValues> follow_node(const Graph& graph, const Node& node, std::span<const Rows> operands,
                                        BatchSize& batch) {
  if (const auto* composite = node.as<op::Composite>()) return follow_rows(*composite->body, operands, batch);
  // If that is wrong, the value that a symbol is read from, or gets its extent from, fails the proof.
  batch.add_shared_symbols(node.defined_symbols());
  if (!has_shared_attributes(node.op, batch)) return std::nullopt;
  RowsOfValues results;
  for (const ValueId output : node.outputs) {
    const std::optional<Rows> rows = rows_in_shape(graph.type(output).shape, batch);
    if (!rows) return std::nullopt;
    results.push_back(*rows);
  }
  const auto is_shared = [](const Rows& rows) { return rows.axis == kShared; };
  bool holds = false;
  if (const auto* branch = node.as<op::If>()) {
    holds = follow_if(*branch, operands, results, batch);
  } else if (const auto* loop = node.as<op::Loop>()) {
    holds = follow_loop(*loop, operands, results, batch);
  } else {
    holds = std::ranges::all_of(results, is_shared)
                ? std::ranges::all_of(operands, is_shared)
                : std::ranges::all_of(results, [&](Rows& result) {
                    return !is_shared(result) &&
                           std::visit(BatchedNode(graph, node, operands, result, batch), node.op);
                  });
  }
  return holds ? std::optional(std::move(results)) : std::nullopt;
}

std::optional<RowsOfValues> follow_rows(const Graph& graph, std::span<const Rows> inputs, BatchSize& batch) {
  RowsOfValues rows(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) rows[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) {
    if (node.is<op::Input>()) continue;
    RowsOfValues operands;
    for (const ValueId input : node.inputs) operands.push_back(rows[input]);
    const std::optional<RowsOfValues> results = follow_node(graph, node, operands, batch);
    if (!results) return std::nullopt;
    for (size_t i = 0; i < results->size(); ++i) rows[node.outputs[i]] = (*results)[i];
  }
  RowsOfValues outputs;
  for (const Output& output : graph.outputs) outputs.push_back(rows[output.value]);
  return outputs;
}

}  // namespace

bool has_independent_rows(const Graph& graph) {
  // An input with a default is the same for all rows, as long as no run feeds it.
  const auto has_rows = [&](ValueId input) { return !graph.producer(input).as<op::Input>()->fallback; };
  BatchSize batch;
  for (const ValueId input : graph.inputs) {
    const Shape& shape = graph.type(input).shape;
    if (!has_rows(input)) continue;
    if (shape.empty() || shape[0].symbol() == nullptr || graph.producer(input).as<op::Input>()->is_optional)
      return false;
    batch.add_batch_symbol(*shape[0].symbol());
  }
  Rows first_axis{0, batch.symbol(), 1};
  RowsOfValues inputs;
  for (const ValueId input : graph.inputs) {
    const std::span other_extents = std::span(graph.type(input).shape).subspan(has_rows(input) ? 1 : 0);
    batch.add_shared_symbols(other_extents);
    if (!batch.are_shared(other_extents)) return false;
    inputs.push_back(has_rows(input) ? first_axis : Rows());
  }
  const std::optional<RowsOfValues> outputs = follow_rows(graph, inputs, batch);
  return std::ranges::any_of(graph.inputs, has_rows) && outputs &&
         std::ranges::all_of(graph.outputs, [](const Output& output) { return output.vanishing.empty(); }) &&
         std::ranges::all_of(*outputs, [&](const Rows& rows) { return conforms(rows, first_axis); });
}

}  // namespace castiron
