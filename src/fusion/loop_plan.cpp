#include "fusion/loop_plan.h"

#include <algorithm>

#include "base/numeric.h"

namespace castiron {
namespace {

// Limits on one kernel, which keep its registers from spilling and its compilation short.
constexpr int kMostNodes = 160;
constexpr int kMostLoads = 24;
// A kernel this small is bound by its launch, so repeating work in it is cheaper than another kernel.
constexpr int64_t kTinyKernel = 2048;

class Planner {
 public:
  Planner(const BufferAssignment& assignment, const LoopGoal& goal)
      : assignment_(assignment), analysis_(assignment.analysis()), graph_(analysis_.graph), goal_(goal) {}

  LoopPlan run() {
    plan_.outer = goal_.axes;
    request(goal_.root, {goal_.index}, 1);
    // Operands are earlier than their readers, so every request for a value is in before its turn.
    for (auto& [value, entry] : plan_.entries) {
      const Node& node = graph_.producer(value);
      entry.computed = joins(value, entry);
      if (!entry.computed) {
        ++loads_;
        continue;
      }
      nodes_ += node.is_view() ? 0 : count_of(entry.requests);
      for (Request& each : entry.requests) expand(node, each);
      for (const ValueId input : node.inputs) {
        const auto found = plan_.entries.find(input);
        if (found != plan_.entries.end() && (!node.is<op::Gather>() || input != node.inputs[0])) {
          found->second.reads += node.is_view() || analysis_.is_widening[value] ? entry.reads : 1;
        }
      }
    }
    return std::move(plan_);
  }

 private:
  int request(ValueId value, Request wanted, int reads = 0) {
    LoopPlan::Entry& entry = plan_.entries[value];
    entry.reads += reads;
    for (int i = 0; i < count_of(entry.requests); ++i) {
      Request& known = entry.requests[i];
      if (known.guard != wanted.guard || known.index != wanted.index) continue;
      known.repeated = known.repeated && wanted.repeated;
      return i;
    }
    entry.requests.push_back(std::move(wanted));
    return count_of(entry.requests) - 1;
  }

  // The fusion rule: whether the kernel computes the value in registers, rather than load it. Fusing saves a
  // store and a load, but only if no other kernel needs the value stored, and it must not repeat arithmetic:
  // a value under a broadcast, or one that is read at two indices, would be computed more than once.
  bool joins(ValueId value, const LoopPlan::Entry& entry) {
    const NodeId id = graph_.values[value].producer;
    const Node& node = graph_.nodes[id];
    if (goal_.epilogue != nullptr && (id == goal_.epilogue->anchor || contains(goal_.epilogue->members, id)))
      return true;
    if (value == goal_.root && goal_.owns_root)
      return !node.is<op::Reduce>() || place_reduction(node, entry.requests[0]);
    if (analysis_.is_free[value]) return true;
    if (assignment_.has(value) || analysis_.epilogues.contains(value) || !Analysis::is_loop_node(node))
      return false;
    if (node.is_view() || analysis_.is_widening[value] || analysis_.is_inlined[value]) return true;
    if (goal_.is_bias || entry.reads < analysis_.reads[value] || analysis_.device[id] != goal_.device ||
        analysis_.is_assembled(node) || nodes_ >= kMostNodes || loads_ >= kMostLoads) {
      return false;
    }
    const Request& first = entry.requests[0];
    if (node.is<op::Reduce>()) return entry.requests.size() == 1 && place_reduction(node, first);
    if (points_of(plan_.outer).opt() * points_of(plan_.inner).opt() <= kTinyKernel)
      return entry.requests.size() <= 2;
    // A statistic is repeated along its row, but is computed once for the row if its reduction joins too.
    return entry.requests.size() == 1 && (!first.repeated || node.is<op::Pad>() ||
                                          (analysis_.is_statistic[value] && goal_.epilogue == nullptr));
  }

  static Shape reduced_extents(const Node& node, const Shape& operand) {
    Shape extents;
    for (const int axis : node.as<op::Reduce>()->axes) extents.push_back(operand[axis]);
    return extents;
  }

  bool is_per_row(int guard, const std::vector<loop::Axis>& row_axes) const {
    const auto is_fixed_in_row = [&](const Dim& symbol) {
      return !symbol.symbol()->extent ||
             std::ranges::find(row_axes, symbol, &loop::Axis::variable) != row_axes.end();
    };
    for (; guard != 0; guard = plan_.guards[guard].parent) {
      for (const loop::InRange& test : plan_.guards[guard].tests) {
        if (!std::ranges::all_of(test.index.symbols(), is_fixed_in_row)) return false;
      }
    }
    return true;
  }

  // A kernel has one set of outer axes, which threads or warps divide up, and one set of inner axes, which
  // its reductions run along. This fits a reduction to them, or gives false if it cannot.
  //
  // In a softmax over [rows, columns], the maximum is read at [row, 0]. The column is unused in that index,
  // so it becomes the inner axis, and the maximum, the sum and the division all share it. If the index uses
  // every axis, as when the reduction is the kernel's result, the reduction brings inner axes of its own.
  bool place_reduction(const Node& node, const Request& wanted) {
    if (goal_.epilogue != nullptr) return false;
    const Shape extents = reduced_extents(node, graph_.type(node.inputs[0]).shape);
    const auto is_used = [&](const loop::Axis& axis) {
      return std::ranges::any_of(wanted.index,
                                 [&](const Dim& dim) { return dim.depends_on(axis.variable.symbol()->id); });
    };
    std::vector<loop::Axis> used;
    std::vector<loop::Axis> unused;
    for (const loop::Axis& axis : plan_.outer)
      (axis.variable.is_constant() || is_used(axis) ? used : unused).push_back(axis);
    // Under a Pad, a reduction also runs for the rows that are padding, and its result is discarded.
    const Dim rows = product(graph_.type(node.outputs[0]).shape);
    if (wanted.guard != 0 ? !is_per_row(wanted.guard, used) || points_of(used).opt() > 2 * rows.opt()
                          : wanted.repeated && points_of(used) != rows)
      return false;
    if (has_reduction_) {
      const auto is_used_variable = [&](const loop::Axis& axis) {
        return !axis.variable.is_constant() && is_used(axis);
      };
      return unused.empty() && std::ranges::none_of(plan_.inner, is_used_variable) &&
             points_of(plan_.inner) == product(extents);
    }
    if (!unused.empty() && !(points_of(unused) == product(extents))) return false;
    plan_.outer = std::move(used);
    plan_.inner = unused.empty() ? make_axes(graph_, extents) : std::move(unused);
    has_reduction_ = true;
    return true;
  }

  // A guard is the predicate of a load: the operand of a Pad, or one part of a Concat, exists only for some
  // indices. Tests that always hold are dropped. Gives none if one never can.
  std::optional<int> add_guard(int parent, std::vector<loop::InRange> tests) {
    const auto never = [](const loop::InRange& test) {
      return test.index.range().max < 0 || surely_at_most(test.extent, test.index) || test.extent == 0;
    };
    if (std::ranges::any_of(tests, never)) return std::nullopt;
    std::erase_if(tests, [](const loop::InRange& test) {
      return test.index.range().min >= 0 && surely_at_most(test.index + 1, test.extent);
    });
    if (tests.empty()) return parent;
    plan_.guards.push_back({parent, std::move(tests)});
    return count_of(plan_.guards) - 1;
  }

  void request_guarded(ValueId value, Request& parent, Index index, std::vector<loop::InRange> tests) {
    const std::optional<int> guard = add_guard(parent.guard, std::move(tests));
    parent.operands.push_back(guard ? request(value, {std::move(index), *guard, parent.repeated}) : -1);
  }

  // Asks for the elements of the node's operands that make up the element `parent`.
  void expand(const Node& node, Request& parent) {
    const auto ask = [&](int operand, Index index, bool repeated) {
      parent.operands.push_back(request(node.inputs[operand], {std::move(index), parent.guard, repeated}));
    };
    const auto shape_of = [&](int operand) -> const Shape& {
      return graph_.type(node.inputs[operand]).shape;
    };
    if (node.is_view()) {
      ask(0, operand_index(graph_, node, parent.index), parent.repeated || repeats_elements(graph_, node));
    } else if (node.is<op::Map>()) {
      for (int i = 0; i < count_of(node.inputs); ++i) ask(i, parent.index, parent.repeated);
    } else if (const auto* pad = node.as<op::Pad>()) {
      Index index = parent.index;
      std::vector<loop::InRange> tests;
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] = index[axis] - pad->before[axis];
        if (pad->before[axis].range().max > 0 || pad->after[axis].range().max > 0)
          tests.push_back({index[axis], shape_of(0)[axis]});
      }
      request_guarded(node.inputs[0], parent, std::move(index), std::move(tests));
      ask(1, {}, true);
    } else if (const auto* concat = node.as<op::Concat>()) {
      Index index = parent.index;
      for (int i = 0; i < count_of(node.inputs); ++i) {
        request_guarded(node.inputs[i], parent, index, {{index[concat->axis], shape_of(i)[concat->axis]}});
        index[concat->axis] = index[concat->axis] - shape_of(i)[concat->axis];
      }
    } else if (const auto* gather = node.as<op::Gather>()) {
      parent.operands.push_back(-1);
      const auto first = parent.index.begin() + gather->axis;
      for (int i = 1; i < count_of(node.inputs); ++i) {
        ask(i, {first, first + count_of(shape_of(1))},
            parent.repeated || !(product(shape_of(1)) == product(graph_.type(node.outputs[0]).shape)));
      }
    } else if (const auto* reduce = node.as<op::Reduce>()) {
      const Index along = reshape_index(variables_of(plan_.inner), extents_of(plan_.inner),
                                        reduced_extents(node, shape_of(0)));
      Index index = parent.index;
      for (size_t i = 0; i < along.size(); ++i) index[reduce->axes[i]] = along[i];
      ask(0, std::move(index), false);
    }
  }

  const BufferAssignment& assignment_;
  const Analysis& analysis_;
  const Graph& graph_;
  const LoopGoal& goal_;
  LoopPlan plan_;
  bool has_reduction_ = false;
  int nodes_ = 0;
  int loads_ = 0;
};

}  // namespace

LoopPlan plan_loop(const BufferAssignment& assignment, const LoopGoal& goal) {
  return Planner(assignment, goal).run();
}

}  // namespace castiron
