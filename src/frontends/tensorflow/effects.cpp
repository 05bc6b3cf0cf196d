// The part of Scope for nodes that run for their effect: checks, and updates of variables.
//
// A variable that is the plan's state is a value like any other; see states.h. Other updates are left out.
// That is right as long as no output depends on the variable, so each value that does carries a fault, which
// fails the import if it reaches an output. A read that follows a write in the same call sees the written
// value, which need not depend on an earlier call.
//
// The state of a random generator is the exception. Each read of it gives new random numbers, which is as
// good as advancing it, and what is drawn from such a seed has no fault.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/tensorflow/assignments.h"
#include "frontends/tensorflow/complex.h"
#include "frontends/tensorflow/control_flow.h"
#include "frontends/tensorflow/operators.h"
#include "frontends/tensorflow/scope.h"

namespace castiron::tensorflow {
namespace {

/// A check that every run would fail.
class FailedCheck : public NodeError {
 public:
  using NodeError::NodeError;
};

// Keras keeps two integers, tf.random.Generator three, and a count of steps is one.
bool may_be_generator_state(Val saved) {
  const Dim size = product(saved.shape());
  return is_integer(saved.dtype()) && saved.builder().is_constant(saved) && size.value() <= 3;
}

Error unfollowed_update(const std::string& variable, const Source& update) {
  return {Error::Kind::kUnsupported,
          fmt::format(
              fmt::runtime(spelled(
                  "a result depends on the variable '{}', which {} changes in a way that cannot become "
                  "state; export the model with that value as an input and its new value as an output, and "
                  "pair them with --state, or switch off the update's branch with --constant")),
              variable, update.to_string())};
}

// The texts among the data that an Assert would print.
std::string message_of(const Body& body, const Step& assertion) {
  std::string message = "the model's assertion failed";
  const char* separator = ": ";
  for (const Port input : std::span(assertion.inputs).subspan(1)) {
    const Port origin = body.outer_origin(input);
    if (!body.is(origin, "Const")) continue;
    for (const std::string& text :
         attribute_or_empty(*body.step(origin.node).node, "value").tensor().string_val()) {
      if (!text.empty()) message += std::exchange(separator, " ") + text;
    }
  }
  return message;
}

}  // namespace

void Scope::note_updates() {
  for (const int node : body_.effects()) {
    const Step& step = body_.step(node);
    if (!updates_variable(step.node->op()) || step.inputs.empty() || !may_run(step)) continue;
    // In TensorFlow 1, an update gives its variable again.
    Port handle = body_.outer_origin(step.inputs[0]);
    while (handle.node != Port::kGiven && updates_variable(body_.step(handle.node).node->op()) &&
           !body_.step(handle.node).inputs.empty())
      handle = body_.outer_origin(body_.step(handle.node).inputs[0]);
    const std::string variable =
        handle.node == Port::kGiven ? given_[handle.index].variable : find(handle).variable;
    if (step.assigns.empty() && model_.states().contains(variable))
      throw unfollowed_update(variable, source_of(*step.node));
    if (!variable.empty()) model_.updates().emplace(variable, source_of(*step.node));
  }
}

// False if the node lies in a branch that is known not to be taken.
bool Scope::may_run(const Step& step) {
  return std::ranges::all_of(step.guards, [&](const Guard& guard) {
    const Port predicate = body_.outer_origin(guard.predicate);
    if (predicate.node != Port::kGiven && body_.step(predicate.node).frame != 0) return true;
    return known_truth(find(predicate).value()).value_or(guard.value) == guard.value;
  });
}

Item Scope::with_update_fault(Item item) const {
  if (model_.drops_updates_of(item.variable) && item.fault == nullptr)
    item.fault =
        std::make_shared<const Error>(unfollowed_update(item.variable, model_.updates().at(item.variable)));
  return item;
}

Items Scope::import_on_updated(const Operator& known, const Step& step, Items inputs) {
  // Calls and IdentityN keep their inputs apart, so each result has only its own fault.
  const bool keeps_faults =
      step.is("IdentityN") || !model_.callees(*step.node).empty() || draws_from_seed(step.node->op());
  std::optional<Item> updated;
  for (Item& input : inputs) {
    if (keeps_faults || !input.tensor || !model_.drops_updates_of(input.variable)) continue;
    if (may_be_generator_state(input.tensor)) {
      input.tensor = cast(random_bits(random_site(), input.tensor.shape()), input.tensor.dtype());
      input.is_random = true;
    }
    if (!updated || !input.is_random) updated = input;
    input.fault = nullptr;
  }
  const Call call(*this, step, std::move(inputs));
  const std::optional<Items> complex = import_on_complex(known, call);
  Items results = complex ? *complex : known.import(call);
  call.check_all_read();
  if (!updated) return results;
  for (Item& result : results) {
    result.fault = updated->fault;
    result.variable = updated->variable;
    result.is_random = updated->is_random;
  }
  return results;
}

Item Scope::import_assignment(const Step& step, Items inputs) {
  static const Operator kAssignment({}, assigned_value);
  if (replaces_variable(step.node->op())) inputs[0] = inputs[1];
  // A value that cannot be had matters only if it is read.
  for (const Item& input : inputs) {
    if (!input.tensor) return input;
  }
  Item written = import_on_updated(kAssignment, step, std::move(inputs))[0];
  const bool is_settled =
      model_.settled().contains(step.assigns) && &body_.step(body_.last_writes().at(step.assigns)) == &step;
  return is_settled ? Item(written.tensor) : written;
}

void Scope::add_assigned(const Step& call, Items& results) {
  const auto& finals = body_.final_values();
  for (int argument = 0; argument < count_of(given_); ++argument) {
    const std::string& variable = given_[argument].variable;
    if (finals.contains({Port::kGiven, argument}) && model_.states().contains(variable) &&
        !contains(call.assigned_arguments, argument))
      throw unfollowed_update(variable, source_of(*call.node));
  }
  for (const int argument : call.assigned_arguments) {
    const Port handle{Port::kGiven, argument};
    if (call.is("While") && (!finals.contains(handle) || given_[argument].fault != nullptr)) continue;
    Item& result = call.is("While") ? results.at(argument) : results.emplace_back(Val());
    // As with a check, the value matters only if it is read.
    try {
      result = find(finals.contains(handle) ? finals.at(handle).value() : handle);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::kInternal) throw;
      result = Item(error);
    }
  }
}

void Scope::add_effects() {
  const Sources outer_sources = builder_.sources();
  for (const int node : body_.effects()) {
    const Step& step = body_.step(node);
    if (step.frame != frame_ || updates_variable(step.node->op()) || results_.contains(node)) continue;
    const auto source = std::make_shared<const Source>(source_of(*step.node));
    builder_.set_sources({source});
    try {
      add_effect(node, 0);
    } catch (const FailedCheck&) {
      throw;
    } catch (const Error& error) {
      // A check changes no result, so one that needs strings, say, or a tensor before a cut, is no refusal.
      if (error.kind() == Error::Kind::kInternal || model_.effects_of(*step.node).updates) throw;
      model_.note(fmt::format("warning: the plan leaves out the check of {}, because {}", source->to_string(),
                              error.what()));
    }
  }
  builder_.set_sources(outer_sources);
}

bool Scope::is_conditional() const {
  return nested_ != nullptr || (caller_ != nullptr && caller_->is_conditional());
}

bool Scope::is_inside(const Guard& guard) const {
  return guard_ == guard || (parent_ != nullptr && parent_->is_inside(guard));
}

void Scope::add_effect(int node, size_t first_guard) {
  const Step& step = body_.step(node);
  const bool asserts = step.is("Assert");
  for (size_t i = first_guard; i < step.guards.size(); ++i) {
    const Guard& guard = step.guards[i];
    if (is_inside(guard)) continue;
    // TensorFlow runs an Assert in a branch on its own condition, so as not to copy its data. Without the
    // branch, a check of shapes needs no step in the plan.
    if (asserts && i + 1 == step.guards.size() && !guard.value &&
        body_.outer_origin(guard.predicate) == body_.outer_origin(step.inputs[0]))
      return check(step, find(guard.predicate).value(), message_of(body_, step));
    const Val predicate = find(guard.predicate).value();
    const std::optional<bool> known = known_truth(predicate);
    if (known == guard.value) continue;
    if (known) return;
    return in_branches(step, predicate, [&](bool value, Nested* nested) {
      if (value == guard.value) Scope(*this, nested, guard, frame_).add_effect(node, i + 1);
    });
  }
  if (asserts) return check(step, find(step.inputs[0]).value(), message_of(body_, step));
  if (step.is("If")) return add_effect_of_if(step);
  import_with_inputs(node);
}

void Scope::add_effect_of_if(const Step& step) {
  const auto branch = [&](bool value) {
    return attribute_or_empty(*step.node, value ? "then_branch" : "else_branch").func().name();
  };
  const Val predicate = find(step.inputs[0]).value();
  // TensorFlow 2's form of the branch around an Assert.
  const Body& failure = function_body(branch(false));
  if (function_body(branch(true)).effects().empty() && failure.effects().size() == 1) {
    const Step& only = failure.step(failure.effects()[0]);
    const Port condition =
        only.is("Assert") && only.guards.empty() ? failure.origin(only.inputs[0]) : Port{0};
    if (condition.node == Port::kGiven && condition.index + 1 < count_of(step.inputs) &&
        body_.origin(step.inputs[condition.index + 1]) == body_.origin(step.inputs[0]))
      return check(step, predicate, message_of(failure, only));
  }
  Items arguments;
  for (const Port input : std::span(step.inputs).subspan(1)) arguments.push_back(find(input));
  in_branches(step, predicate, [&](bool value, Nested* nested) {
    invoke(step, branch(value), nested, all_captured(arguments, nested));
  });
}

// A branch without a result that something reads would be removed, so each gives `true` to a check.
void Scope::in_branches(const Step& step, Val predicate, const std::function<void(bool, Nested*)>& add) {
  const Items passed = choose(predicate, [&](bool value, Nested* nested) -> Items {
    add(value, nested);
    return {(nested != nullptr ? nested->builder() : builder_).scalar(1, DType::kBool)};
  });
  if (model_.effects_of(*step.node).checks) check(step, passed[0].value(), "a check in its branch failed");
}

void Scope::check(const Step& step, Val condition, const std::string& message) {
  const Symbol outcome{.name = "the outcome of a check", .max = 1};
  const Val number = cast(reshape(cast(condition, DType::kBool), {1}), DType::kI64);
  Dim holds = builder_.read_dims(number, outcome)[0];
  if (holds == 0) {
    if (!is_conditional())
      throw FailedCheck(Error::Kind::kInvalid, source_of(*step.node).to_string() + ": " + message);
    // Only a run that comes here may fail, so the builder must not see the outcome.
    holds = builder_.symbols().add(outcome);
    builder_.add_multi(op::ReadSizes{{holds}}, std::vector{number});
  }
  builder_.require(holds, message);
}

}  // namespace castiron::tensorflow
