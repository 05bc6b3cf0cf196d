// Also the part of Body that turns the writes of a variable into a chain of values.
#include "frontends/tensorflow/assignments.h"

#include <algorithm>
#include <set>

#include "base/numeric.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/tensorflow/inlining.h"
#include "frontends/tensorflow/model.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

struct Assignment {
  enum class Part : uint8_t { kAll, kRows, kElements };

  Part part = Part::kAll;
  std::optional<Fn> combine;
  bool negates = false;
};

// The names are made of a part and a verb, as in ResourceScatterNdAdd or AssignSubVariableOp.
std::optional<Assignment> assignment_of(std::string_view op) {
  using Part = Assignment::Part;
  static const std::map<std::string_view, std::optional<Fn>> kVerbs = {
      {"", std::nullopt}, {"Update", std::nullopt}, {"Add", Fn::kAdd}, {"Sub", Fn::kAdd},
      {"Mul", Fn::kMul},  {"Min", Fn::kMin},        {"Max", Fn::kMax}};
  if (!updates_variable(op)) return std::nullopt;
  if (op.starts_with("Resource")) op.remove_prefix(std::string_view("Resource").size());
  if (op.ends_with("VariableOp")) op.remove_suffix(std::string_view("VariableOp").size());
  for (const auto& [start, part] : {std::pair<std::string_view, Part>{"Assign", Part::kAll},
                                    {"ScatterNd", Part::kElements},
                                    {"Scatter", Part::kRows}}) {
    const auto verb = op.starts_with(start) ? kVerbs.find(op.substr(start.size())) : kVerbs.end();
    if (verb != kVerbs.end()) return Assignment{part, verb->second, verb->first == "Sub"};
  }
  return std::nullopt;
}

// How many of a call's inputs come before its functions' arguments. None for other ways to call.
std::optional<int> leading_inputs(const Model& model, const Step& step) {
  if (step.is("If") || step.is("Case")) return 1;
  const bool passes_all =
      step.is("While") || is_plain_call(*step.node) || model.function(step.node->op()) != nullptr;
  return passes_all ? std::optional(0) : std::nullopt;
}

}  // namespace

Val assigned_value(const Call& call) {
  const Assignment assignment = assignment_of(call.op()).value();
  for (const std::string_view flag : {"validate_shape", "use_locking"}) call.flag(flag);
  call.dtype("dtype", DType::kF32);
  const Val operand = assignment.negates ? -call[-1] : call[-1];
  if (assignment.part == Assignment::Part::kAll) return assignment.combine ? call[0] + operand : operand;
  if (assignment.part == Assignment::Part::kElements)
    return scatter_nd(call[0], call[1], operand, assignment.combine);
  Shape shape = call[1].shape();
  for (int axis = 1; axis < call[0].rank(); ++axis) shape.push_back(call[0].dim(axis));
  return scatter_nd(call[0], unsqueeze(call[1], call[1].rank()), broadcast_to(operand, shape),
                    assignment.combine);
}

std::optional<bool> Body::writes_input(const Step& step, int input) const {
  if (const std::optional<Assignment> assignment = assignment_of(step.node->op())) {
    if (input > 0) return std::nullopt;
    return step.inputs.size() == (assignment->part == Assignment::Part::kAll ? 2 : 3);
  }
  const std::optional<int> leading = leading_inputs(model_, step);
  if (!leading) return false;
  const pb::Function* condition = model_.function(attribute_or_empty(*step.node, "cond").func().name());
  std::optional<bool> is_followed;
  for (const pb::Function* callee : model_.callees(*step.node)) {
    const auto& finals = model_.body_of(*callee).final_values();
    if (const auto found = finals.find({Port::kGiven, input - *leading}); found != finals.end())
      is_followed = is_followed.value_or(true) && found->second && callee != condition;
  }
  return is_followed;
}

void Body::forward_assignments() {
  std::map<Port, std::vector<Write>> writes;
  for (const int node : effects_) {
    const Step& each = step(node);
    if (!model_.effects_of(*each.node).updates) continue;
    for (int input = 0; input < count_of(each.inputs); ++input) {
      const Port handle = outer_origin(each.inputs[input]);
      const bool is_variable = handle.node == Port::kGiven || is(handle, "VarHandleOp") ||
                               is(handle, "VariableV2") || is(handle, "Variable");
      const std::optional<bool> is_followed = is_variable ? writes_input(each, input) : std::nullopt;
      if (!is_followed) continue;
      const auto is_same = [&](Port other) { return outer_origin(other) == handle; };
      if (!*is_followed || !each.guards.empty() || each.frame != 0 ||
          std::ranges::count_if(each.inputs, is_same) > 1)
        final_values_[handle] = std::nullopt;
      writes[handle].push_back({node, input});
    }
  }
  for (const auto& [variable, own] : writes) {
    if (!final_values_.contains(variable)) final_values_[variable] = forward(variable, own);
  }
}

// A node that reads the variable, and awaits some of the writes, reads the last of those instead.
std::optional<Port> Body::forward(Port variable, const std::vector<Write>& writes) {
  std::vector<int> awaited_writes(steps_.size());
  std::vector<std::pair<Port*, int>> reads;
  for (const int node : order_) {
    Step& each = steps_[node];
    int& count = awaited_writes[node];
    for (const int control : each.controls) count = std::max(count, awaited_writes[control]);
    for (const Port input : each.inputs)
      count = std::max(count, input.node == Port::kGiven ? 0 : awaited_writes[input.node]);
    // A function only passes the handle on so, as the body of a loop does.
    const bool reads_value = variable.node != Port::kGiven || !each.is("Identity");
    for (Port& input : each.inputs) {
      if (count > 0 && reads_value && origin(input) == variable) reads.emplace_back(&input, count - 1);
    }
    if (std::ranges::count(writes, node, &Write::node) == 0) continue;
    // Writes that do not await one another may happen in any order.
    if (writes[count].node != node) return std::nullopt;
    ++count;
  }
  std::vector<Port> values;
  for (const Write& write : writes) values.push_back(value_after(variable, write));
  for (const auto& [input, write] : reads) *input = values[write];
  const auto reads_last = [&](const pb::Node* reader) {
    return contains(step(by_name_.at(reader->name())).inputs, values.back());
  };
  const std::string& name = step(writes.back().node).assigns;
  if (variable.node != Port::kGiven && !name.empty() && std::ranges::any_of(data_nodes(), reads_last))
    last_writes_[name] = writes.back().node;
  return values.back();
}

Port Body::value_after(Port variable, const Write& write) {
  Step& writer = steps_[write.node];
  const std::optional<int> leading = leading_inputs(model_, writer);
  if (!leading) {
    writer.assigns = variable.node == Port::kGiven ? "an argument" : step(variable.node).node->name();
    return {write.node, 0};
  }
  writer.assigned_arguments.push_back(write.input - *leading);
  if (writer.is("While")) return {write.node, write.input};
  const int results = model_.callees(*writer.node)[0]->signature().output_arg_size();
  return {write.node, results + count_of(writer.assigned_arguments) - 1};
}

}  // namespace castiron::tensorflow
