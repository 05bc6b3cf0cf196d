#include "frontends/tensorflow/body.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/tensorflow/model.h"

namespace castiron::tensorflow {

TensorName::TensorName(std::string_view text) : node(text), is_control(text.starts_with('^')) {
  if (is_control) node.remove_prefix(1);
  const size_t last = node.rfind(':');
  if (last == std::string_view::npos) return;
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(node.begin() + last + 1, node.end(), number);
  if (error != std::errc() || end != node.end()) return;
  index = number;
  node = node.substr(0, last);
  if (const size_t first = node.find(':'); first != std::string_view::npos) {
    output = node.substr(first + 1);
    node = node.substr(0, first);
  }
}

std::string TensorName::to_string() const {
  if (!output.empty()) return fmt::format("{}:{}:{}", node, output, index);
  return index == 0 ? std::string(node) : fmt::format("{}:{}", node, index);
}

Body::Body(Model& model, const Nodes& nodes, const std::vector<std::string>& given,
           const std::vector<std::string>& results, bool is_function)
    : model_(model), given_count_(count_of(given)), states_(nodes.size(), State::kUnseen) {
  for (const pb::Node& node : nodes) {
    if (!by_name_.emplace(node.name(), count_of(steps_)).second)
      fail_invalid("two nodes are named '{}'; rename one of them", node.name());
    steps_.push_back({&node});
  }
  for (int i = 0; i < given_count_; ++i) given_.emplace(given[i], i);
  std::vector<int> pending;
  for (int node = 0; is_function && node < count_of(steps_); ++node) {
    if (model.effects_of(*steps_[node].node)) pending.push_back(node);
  }
  for (const std::string& name : results)
    pending.push_back(results_.emplace_back(resolve(name, nullptr)).node);
  while (!pending.empty()) {
    const int next = pending.back();
    pending.pop_back();
    if (next != Port::kGiven) visit(next, pending);
  }
  forward_assignments();
}

Port Body::resolve(std::string_view text, const pb::Node* reader) const {
  const TensorName name(text);
  if (const auto found = given_.find(name.to_string()); found != given_.end())
    return {Port::kGiven, found->second};
  const auto found = by_name_.find(name.node);
  if (found == by_name_.end()) {
    fail_invalid("{} reads '{}', but there is no such node; the graph is incomplete, so export it again",
                 reader != nullptr ? source_of(*reader).to_string() : "an output", text);
  }
  const int first =
      name.output.empty() ? 0 : model_.output_position(*steps_[found->second].node, name.output).value_or(0);
  return {found->second, first + name.index};
}

void Body::link(Step& step) const {
  for (const std::string& input : step.node->input()) {
    const Port port = resolve(input, step.node);
    if (!input.starts_with('^')) {
      step.inputs.push_back(port);
    } else if (port.node != Port::kGiven) {
      step.controls.push_back(port.node);
    }
  }
  size_t least = step.is("Switch") ? 2 : 0;
  for (const std::string_view op :
       {"Merge", "Enter", "Exit", "NextIteration", "LoopCond", "Identity", "Assert", "If"}) {
    if (step.is(op)) least = 1;
  }
  if (step.inputs.size() < least) fail_invalid("{} lacks an input", source_of(*step.node).to_string());
}

// Places each node after those that it awaits. The edges that close loops are left for later.
void Body::visit(int first, std::vector<int>& postponed) {
  std::vector<std::pair<int, std::vector<int>>> path;
  const auto open = [&](int node) {
    Step& step = steps_[node];
    if (states_[node] == State::kOpen)
      fail_invalid("the graph has a cycle: {} needs its own result", source_of(*step.node).to_string());
    if (states_[node] == State::kDone) return;
    states_[node] = State::kOpen;
    link(step);
    std::vector<int> awaited = step.controls;
    for (const Port input : step.inputs) {
      if (input.node != Port::kGiven)
        (step.is("Merge") && is(input, "NextIteration") ? postponed : awaited).push_back(input.node);
    }
    path.emplace_back(node, std::move(awaited));
  };
  for (open(first); !path.empty();) {
    auto& [node, awaited] = path.back();
    if (awaited.empty()) {
      place(node);
      order_.push_back(node);
      if (model_.effects_of(*steps_[node].node)) effects_.push_back(node);
      states_[node] = State::kDone;
      path.pop_back();
      continue;
    }
    const int next = awaited.back();
    awaited.pop_back();
    open(next);
  }
}

void Body::place(int node) {
  Step& step = steps_[node];
  std::vector<Port> sources = step.inputs;
  for (const int control : step.controls) sources.push_back({control, -1});
  if (is_loop_variable(step)) std::erase_if(sources, [&](Port port) { return is(port, "NextIteration"); });
  for (const Port source : sources) {
    // A frame's number is greater than its parent's.
    if (source.node != Port::kGiven) step.frame = std::max(step.frame, steps_[source.node].frame);
    for (const Guard& guard : guards(source)) {
      if (!contains(step.guards, guard)) step.guards.push_back(guard);
    }
  }
  if (step.is("Enter")) {
    const auto [entry, added] =
        frame_numbers_.emplace(attribute_or_empty(*step.node, "frame_name").s(), count_of(frames_));
    if (added) frames_.push_back({step.frame});
    step.frame = entry->second;
  } else if (step.is("Exit")) {
    step.frame = frames_[step.frame].parent;
  } else if (step.is("LoopCond")) {
    frames_[step.frame].condition = step.inputs[0];
  } else if (is_loop_variable(step)) {
    if (is(step.inputs[0], "NextIteration")) std::swap(step.inputs[0], step.inputs[1]);
    frames_[step.frame].merges.push_back(node);
  } else if (step.is("Merge")) {
    for (const Port input : step.inputs) {
      const std::vector<Guard> own = guards(input);
      std::erase_if(step.guards, [&](const Guard& guard) { return !contains(own, guard); });
    }
  }
}

bool Body::is_loop_variable(const Step& merge) const {
  return merge.inputs.size() == 2 && merge.is("Merge") &&
         is(merge.inputs[0], "NextIteration") != is(merge.inputs[1], "NextIteration");
}

std::vector<Guard> Body::guards(Port port) const {
  if (port.node == Port::kGiven) return {};
  const Step& producer = step(port.node);
  std::vector<Guard> all = producer.guards;
  if (port.index >= 0 && producer.is("Switch") && !is(producer.inputs[1], "LoopCond"))
    all.push_back({origin(producer.inputs[1]), port.index == 1});
  return all;
}

Port Body::origin(Port port) const {
  while (is(port, "Identity")) port = step(port.node).inputs[0];
  return port;
}

Port Body::outer_origin(Port port) const {
  while (is(port, "Identity") || is(port, "Switch") || is(port, "Enter")) port = step(port.node).inputs[0];
  return port;
}

std::vector<const pb::Node*> Body::data_nodes() const {
  std::vector<const pb::Node*> nodes;
  std::vector<bool> seen(steps_.size());
  for (std::vector<Port> pending = results_; !pending.empty();) {
    const int node = pending.back().node;
    pending.pop_back();
    if (node == Port::kGiven || seen[node]) continue;
    seen[node] = true;
    if (step(node).assigns.empty()) nodes.push_back(step(node).node);
    pending.insert(pending.end(), step(node).inputs.begin(), step(node).inputs.end());
  }
  return nodes;
}

}  // namespace castiron::tensorflow
