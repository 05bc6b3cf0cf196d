#include "frontends/tensorflow/control_flow.h"

#include <cmath>
#include <span>

#include "base/numeric.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Items first_input(const Call& call) { return {call.item(0)}; }

Items check_numerics(const Call& call) {
  const Val finite = reduce(Fn::kMin, less(map(Fn::kAbs, flatten(call[0])), INFINITY), {0});
  call.check(finite, fmt::format("its input holds NaN or infinity ({})", call.text("message")));
  return first_input(call);
}

Items ensure_shape(const Call& call) {
  const std::optional<std::vector<int64_t>> stated = call.shape("shape");
  if (!stated || call.item(0).fault != nullptr || call.item(0).list) return first_input(call);
  const Shape shape = call[0].shape();
  Dim fits = stated->size() == shape.size() ? 1 : 0;
  for (size_t axis = 0; axis < shape.size() && fits != 0; ++axis) {
    if ((*stated)[axis] >= 0) fits = min(fits, is_equal(shape[axis], (*stated)[axis]));
  }
  call.check(call.builder().dim_value(fits, DType::kBool),
             fmt::format("its input must have the shape {}", to_string(to_shape(*stated))));
  return first_input(call);
}

Items print(const Call& call) {
  call.ignore_inputs(call.input_count() - 1);
  return first_input(call);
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
    if (inner != nullptr && nested != nullptr) inner->enclose_in(*nested);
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

Items for_gradients(const Call& call) {
  call.ignore_inputs(call.input_count() - 1);
  return {Item::unusable("it reads a value that is only for gradients")};
}

}  // namespace

Operators control_flow_operators() {
  return {
      {{"Case", "StatelessCase"}, import_case},
      {{"CheckNumerics", "CheckNumericsV2"}, check_numerics},
      {{"DeepCopy", "Identity", "PlaceholderWithDefault", "PreventGradient", "ReadVariableOp", "RefIdentity",
        "Snapshot", "StopGradient"},
       first_input},
      {{"EnsureShape"}, ensure_shape},
      {{"FakeParam", "OptionalFromValue", "OptionalNone"},
       for_gradients,
       {},
       "Only as results that nothing reads."},
      {{"IdentityN"}, [](const Call& c) { return c.items(); }},
      {{"If", "StatelessIf"}, import_if},
      {{"PartitionedCall", "StatefulPartitionedCall"},
       [](const Call& c) { return c.invoke(c.functions("f")[0], nullptr, c.items()); }},
      {{"Print"}, print, {}, "Passes its input on, and prints nothing."},
      {{"VarHandleOp", "Variable", "VariableV2"},
       [](const Call& c) { return Items{c.variable()}; },
       {},
       "A constant with the value in the SavedModel's checkpoint."},
      {{"While", "StatelessWhile"}, import_while},
      // Scope gives these their meaning, since it lies in the shape of the graph.
      {{"Assert"}, first_input, {}, "See [Checks](tensorflow.md#checks)."},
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
