#include "frontends/tensorflow/control_flow.h"

#include <span>

#include "base/numeric.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Items first_input(const Call& call) { return {call.item(0)}; }

Items all_captured(Items items, Nested* nested) {
  for (Item& item : items) item = item.captured_by(nested);
  return items;
}

Items import_if(const Call& call) {
  return choose(call[0], [&](bool value, Nested* nested) {
    return call.invoke(call.functions(value ? "then_branch" : "else_branch")[0], nested,
                       all_captured(call.items(1), nested));
  });
}

// `operands` are the index and the arguments, inside `nested`. An index out of range takes the last branch.
// Halving the branches keeps the nesting shallow.
Items import_cases(const Call& call, std::span<const std::string> branches, int first, Nested* nested,
                   const Items& operands) {
  if (branches.size() == 1) return call.invoke(branches[0], nested, {operands.begin() + 1, operands.end()});
  const int half = count_of(branches) / 2;
  const Val index = operands[0].value();
  return choose(less(-1, index) & less(index, first + half), [&](bool is_early, Nested* inner) {
    return import_cases(call, is_early ? branches.first(half) : branches.subspan(half),
                        is_early ? first : first + half, inner != nullptr ? inner : nested,
                        all_captured(operands, inner));
  });
}

Items import_case(const Call& call) {
  Items operands = call.items();
  operands.at(0) = call.scalar(0);
  return import_cases(call, call.functions("branches"), 0, nullptr, operands);
}

Items import_while(const Call& call) {
  const auto part = [&](std::string_view attribute) {
    return [&call, name = call.functions(attribute)[0]](Nested* nested, const Items& variables) {
      return call.invoke(name, nested, variables);
    };
  };
  return repeat_while(call.items(), call.passes_through(call.functions("body")[0]), part("cond"),
                      part("body"));
}

Items for_gradients(const Call& /*call*/) {
  return {Item::unusable("it reads a value that is only for gradients")};
}

}  // namespace

Operators control_flow_operators() {
  return {
      {{"Case", "StatelessCase"}, import_case},
      {{"CheckNumerics", "CheckNumericsV2", "EnsureShape", "Print"},
       first_input,
       {},
       "Passes its input on, and checks or prints nothing."},
      {{"DeepCopy", "Identity", "PlaceholderWithDefault", "PreventGradient", "ReadVariableOp", "RefIdentity",
        "Snapshot", "StopGradient"},
       first_input},
      {{"FakeParam", "OptionalFromValue", "OptionalNone"},
       for_gradients,
       {},
       "Only as results that nothing reads."},
      {{"IdentityN"}, [](const Call& c) { return c.items(); }},
      {{"If", "StatelessIf"}, import_if},
      {{"PartitionedCall", "StatefulPartitionedCall"},
       [](const Call& c) { return c.invoke(c.functions("f")[0], nullptr, c.items()); }},
      {{"VarHandleOp", "Variable", "VariableV2"},
       [](const Call& c) { return Items{c.variable()}; },
       {},
       "A constant with the value in the SavedModel's checkpoint."},
      {{"While", "StatelessWhile"}, import_while},
      // Scope gives these their meaning, since it lies in the shape of the graph.
      {{"Enter", "RefEnter", "Exit", "RefExit", "LoopCond", "NextIteration", "RefNextIteration"},
       first_input},
      {{"Merge", "RefMerge"},
       first_input,
       {"output", "value_index"},
       "It must join the two sides of one predicate, or start a loop."},
      {{"Switch", "RefSwitch"}, first_input, {"output_false", "output_true"}},
  };
}

}  // namespace castiron::tensorflow
