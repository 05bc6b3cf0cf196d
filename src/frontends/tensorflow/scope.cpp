#include "frontends/tensorflow/scope.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/size_limits.h"
#include "frontends/tensorflow/control_flow.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {

Scope::Scope(Model& model, const Body& body, Builder& builder, Items given)
    : model_(model), body_(body), builder_(builder), given_(std::move(given)) {}

Scope::Scope(Scope& caller, Nested* nested, const Body& body, Items given)
    : Scope(caller.model_, body, nested != nullptr ? nested->builder() : caller.builder_, std::move(given)) {
  depth_ = caller.depth_ + 1;
  check_nesting(depth_);
  caller_ = &caller;
  nested_ = nested;
}

Scope::Scope(Scope& parent, Nested* nested, std::optional<Guard> guard, int frame)
    : Scope(parent, nested, parent.body_, {}) {
  parent_ = &parent;
  guard_ = guard;
  frame_ = frame;
}

Val Scope::iteration() const {
  if (caller_ == nullptr) return builder_.scalar(0, DType::kI64);
  return nested_ != nullptr ? nested_->iteration_within(caller_->iteration()) : caller_->iteration();
}

bool Scope::owns(Port port) const {
  if (parent_ == nullptr || port.node == Port::kGiven) return parent_ == nullptr;
  const Step& step = body_.step(port.node);
  return guard_ ? contains(step.guards, *guard_) : step.frame == frame_;
}

Item Scope::find(Port port) { return with_update_fault(find_as_imported(port)); }

Item Scope::find_as_imported(Port port) {
  if (!owns(port)) return parent_->find(port).captured_by(nested_);
  if (port.node == Port::kGiven) {
    read_.insert(port.index);
    return given_[port.index];
  }
  import_with_inputs(port.node);
  const Items& results = results_.at(port.node);
  if (port.index < count_of(results)) return results[port.index];
  fail_invalid("{} has no output {}", source_of(*body_.step(port.node).node).to_string(), port.index);
}

void Scope::import_with_inputs(int node) {
  for (std::vector<int> pending{node}; !results_.contains(node);) {
    if (const std::optional<Port> missing = first_missing(body_.step(pending.back()))) {
      pending.push_back(missing->node);
      continue;
    }
    import_node(pending.back());
    pending.pop_back();
  }
}

// An input to import first. Going through find() alone would make the stack as deep as the network.
std::optional<Port> Scope::first_missing(const Step& step) {
  const auto is_missing = [&](Port port) {
    return port.node != Port::kGiven && owns(port) && !results_.contains(port.node);
  };
  if (step.is("Exit") || step.is("NextIteration")) return std::nullopt;
  if (find_operator(step.node->op()) == nullptr && model_.function(step.node->op()) == nullptr &&
      step.assigns.empty())
    refuse(step);
  std::vector<Port> needed = step.inputs;
  if (step.is("Switch")) needed.resize(1);
  if (step.is("Merge") && needed.size() > 1) {
    const Guard guard = deciding_guard(step);
    if (is_missing(guard.predicate)) return guard.predicate;
    const std::optional<bool> known = known_truth(find(guard.predicate).value());
    if (!known) return std::nullopt;
    needed = {step.inputs[*known == guard.value ? 0 : 1]};
  }
  const auto found = std::ranges::find_if(needed, is_missing);
  return found == needed.end() ? std::nullopt : std::optional(*found);
}

void Scope::import_node(int node) {
  const Step& step = body_.step(node);
  const Sources outer_sources = builder_.sources();
  const auto source = std::make_shared<const Source>(source_of(*step.node));
  builder_.set_sources({source});
  try {
    const Items& results = results_[node] = import_operator(step);
    for (int i = 0; i < count_of(results); ++i) {
      if (results[i].tensor)
        builder_.name(results[i].tensor, i == 0 ? source->name : fmt::format("{}:{}", source->name, i));
    }
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw NodeError(error.kind(), source->to_string() + ": " + error.what());
  }
  builder_.set_sources(outer_sources);
}

Items Scope::import_operator(const Step& step) {
  model_.count_node();
  if (step.is("Merge") || step.is("Exit") || step.is("Switch")) Call(*this, step, {}).check_all_read();
  if (step.is("Merge")) return import_merge(step);
  if (step.is("Exit")) return {import_exit(step)};
  if (step.is("Switch")) return {2, find(step.inputs[0])};
  if (step.is("NextIteration")) fail_invalid("it is not read by the Merge of a loop");
  if (step.is("Assert")) return {};
  Items inputs;
  for (const Port input : step.inputs) inputs.push_back(find(input));
  if (!step.assigns.empty()) return {import_assignment(step, std::move(inputs))};
  const Operator* known = find_operator(step.node->op());
  if (known == nullptr) return invoke(step, step.node->op(), nullptr, inputs);
  return import_on_updated(*known, step, std::move(inputs));
}

void Scope::refuse(const Step& step) const {
  const auto describe = [](const pb::Node& node) {
    const std::string_view reason = refusal_reason(node.op());
    return fmt::format("  {} (node '{}'){}{}\n", node.op(), node.name(), reason.empty() ? "" : ": ", reason);
  };
  std::map<std::string, std::string> lines{{step.node->op(), describe(*step.node)}};
  for (const pb::Node* node : body_.data_nodes()) {
    if (find_operator(node->op()) != nullptr || model_.function(node->op()) != nullptr) continue;
    lines.emplace(node->op(), describe(*node));
    const std::string_view reason = refusal_reason(node->op());
    if (model_.options().on_fault)
      model_.options().on_fault(source_of(*node),
                                reason.empty() ? "there is no such operator" : std::string(reason));
  }
  throw NodeError(
      Error::Kind::kUnsupported,
      fmt::format(fmt::runtime(spelled(
                      "the model uses operators that are not supported:\n{}Cut them off with --input or "
                      "--output, or switch off their branch with --constant")),
                  join(lines, "", [](const auto& line) { return line.second; })));
}

std::optional<Call> Scope::call_of(Port port) {
  port = body_.origin(port);
  if (port.node == Port::kGiven || !owns(port)) return std::nullopt;
  const Step& step = body_.step(port.node);
  if (step.is("Merge") || step.is("Exit") || step.is("Switch")) return std::nullopt;
  Items inputs;
  for (const Port input : step.inputs) inputs.push_back(find(input));
  return Call(*this, step, std::move(inputs));
}

const Body& Scope::function_body(const std::string& name) const {
  const pb::Function* function = model_.function(name);
  if (function == nullptr)
    fail_invalid("the function '{}' is not in the graph's library; export the model again", name);
  return model_.body_of(*function);
}

Items Scope::invoke(const Step& call, const std::string& function, Nested* nested, Items arguments) {
  const Body& body = function_body(function);
  if (count_of(arguments) != body.given_count())
    fail_invalid("the function '{}' takes {} arguments, not {}", function, body.given_count(),
                 arguments.size());
  Scope inside(*this, nested, body, std::move(arguments));
  inside.note_updates();
  Items results;
  for (const Port result : body.results()) results.push_back(inside.find(result));
  inside.add_assigned(call, results);
  inside.add_effects();
  return results;
}

Guard Scope::deciding_guard(const Step& merge) const {
  if (merge.inputs.size() == 2 && !body_.is_loop_variable(merge)) {
    const std::vector<Guard> others = body_.guards(merge.inputs[1]);
    for (const Guard& guard : body_.guards(merge.inputs[0])) {
      if (contains(others, Guard{guard.predicate, !guard.value})) return guard;
    }
  }
  throw NodeError(
      Error::Kind::kUnsupported,
      fmt::format("{} does not join the two sides of one Switch; cut the graph outside its branch or loop",
                  source_of(*merge.node).to_string()));
}

Items Scope::import_merge(const Step& merge) {
  if (merge.inputs.size() == 1) return {find(merge.inputs[0]), builder_.scalar(0, DType::kI32)};
  const Guard guard = deciding_guard(merge);
  return choose(find(guard.predicate).value(), [&](bool value, Nested* nested) -> Items {
    const int side = value == guard.value ? 0 : 1;
    if (nested == nullptr) return {find(merge.inputs[side]), builder_.scalar(side, DType::kI32)};
    Scope branch(*this, nested, Guard{guard.predicate, value}, frame_);
    return {branch.find(merge.inputs[side]), nested->builder().scalar(side, DType::kI32)};
  });
}

Item Scope::import_exit(const Step& exit) {
  const Port switched = body_.origin(exit.inputs[0]);
  const Port merge = body_.is(switched, "Switch") ? body_.step(switched.node).inputs[0] : switched;
  if (!body_.is(merge, "Merge") || !body_.is_loop_variable(body_.step(merge.node)))
    fail_unsupported("it does not give a variable of a while loop");
  const int frame = body_.step(merge.node).frame;
  if (!loops_.contains(frame)) loops_.emplace(frame, import_loop(frame));
  const std::vector<int>& merges = body_.frame(frame).merges;
  return loops_.at(frame)[std::ranges::find(merges, merge.node) - merges.begin()];
}

Items Scope::import_loop(int frame) {
  const Frame& loop = body_.frame(frame);
  if (!loop.condition || frame == 0) fail_invalid("its loop has no Enter or no LoopCond node");
  // The values of `ports` in one iteration.
  const auto evaluate = [&](Nested* nested, const Items& variables, const std::vector<Port>& ports,
                            bool is_body = false) {
    Scope iteration(*this, nested, std::nullopt, frame);
    for (size_t i = 0; i < variables.size(); ++i) iteration.results_[loop.merges[i]] = {variables[i]};
    Items values;
    for (const Port port : ports) values.push_back(iteration.find(port));
    if (is_body) iteration.add_effects();
    return values;
  };
  std::vector<Port> first;
  std::vector<Port> next;
  for (const int merge : loop.merges) {
    first.push_back(body_.step(merge).inputs[0]);
    next.push_back(body_.step(body_.step(merge).inputs[1].node).inputs[0]);
  }
  return repeat_while(
      evaluate(nullptr, {}, first), {},
      [&](Nested* nested, const Items& variables) { return evaluate(nested, variables, {*loop.condition}); },
      [&](Nested* nested, const Items& variables) { return evaluate(nested, variables, next, true); });
}

}  // namespace castiron::tensorflow
