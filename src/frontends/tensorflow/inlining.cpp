#include "frontends/tensorflow/inlining.h"

#include <deque>
#include <map>

#include "base/error.h"
#include "frontends/size_limits.h"
#include "frontends/tensorflow/model.h"

namespace castiron::tensorflow {
namespace {

/// A function at one call.
class Expansion {
 public:
  Expansion(const Model& model, const pb::Function& function, const pb::Node& call)
      : model_(model), function_(function), prefix_(call.name() + "/") {
    std::vector<std::string> given;
    for (const std::string& input : call.input())
      (input.starts_with('^') ? awaited_ : given).push_back(input);
    if (std::ssize(given) != function.signature().input_arg_size()) {
      fail_invalid("the function '{}' takes {} arguments, not {}", function.signature().name(),
                   function.signature().input_arg_size(), given.size());
    }
    for (int i = 0; i < function.signature().input_arg_size(); ++i)
      arguments_[function.signature().input_arg(i).name()] = given[i];
    for (const pb::Node& node : function.node_def()) nodes_.emplace(node.name(), &node);
  }

  /// Gives the copies of the nodes that the results or an effect need, and turns `call` into their end.
  std::vector<pb::Node> expand(pb::Node& call) {
    call.set_op(function_.signature().output_arg().empty() ? "NoOp" : "IdentityN");
    call.clear_input();
    auto& attributes = *call.mutable_attr();
    const auto is_of_call = [](const pb::Node::Attribute& each) {
      return each.key() != "Tout" && each.key() != "_output_shapes";
    };
    attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_of_call), attributes.end());
    for (const std::string& result : results_of(function_)) call.add_input(outer_name(result));
    for (const pb::Node& node : function_.node_def()) {
      if (model_.effects_of(node) || initializes_table(node)) call.add_input(outer_name("^" + node.name()));
    }
    for (const std::string& each : awaited_) call.add_input(each);
    std::vector<pb::Node> copies;
    for (size_t next = 0; next < needed_.size(); ++next) {
      pb::Node& copy = copies.emplace_back(*needed_[next]);
      copy.set_name(prefix_ + copy.name());
      const auto is_argument = [&](const std::string& input) { return arguments_.contains(input); };
      const bool reads_argument = std::ranges::any_of(copy.input(), is_argument);
      for (std::string& input : *copy.mutable_input()) input = outer_name(input);
      for (size_t i = 0; reads_argument && i < awaited_.size(); ++i) copy.add_input(awaited_[i]);
    }
    return copies;
  }

 private:
  std::string outer_name(const std::string& text) {
    const TensorName name(text);
    const std::string mark = name.is_control ? "^" : "";
    if (const auto argument = arguments_.find(std::string(name.node)); argument != arguments_.end())
      return name.is_control ? mark + std::string(TensorName(argument->second).node) : argument->second;
    const auto found = nodes_.find(name.node);
    if (found == nodes_.end())
      fail_invalid("the function '{}' reads '{}', but has no such node; export it again",
                   function_.signature().name(), text);
    if (seen_.insert(found->second).second) needed_.push_back(found->second);
    const std::string node = mark + prefix_ + std::string(name.node);
    if (name.output.empty()) return name.index == 0 ? node : fmt::format("{}:{}", node, name.index);
    // Where the position of an output is not known, no cut may take it for another.
    const std::string_view first = first_outputs_.emplace(found->second, name.output).first->second;
    const std::optional<int> position = model_.output_position(*found->second, name.output);
    if (!position && name.output != first) return fmt::format("{}:{}:{}", node, name.output, name.index);
    return fmt::format("{}:{}", node, position.value_or(0) + name.index);
  }

  const Model& model_;
  const pb::Function& function_;
  std::string prefix_;
  std::vector<std::string> awaited_;
  std::map<std::string, std::string> arguments_;
  std::map<std::string_view, const pb::Node*> nodes_;
  std::map<const pb::Node*, std::string> first_outputs_;
  std::set<const pb::Node*> seen_;
  std::vector<const pb::Node*> needed_;
};

// `own_names` has each new node's name in its function.
void shorten_names(Nodes& nodes, std::map<std::string, std::string> own_names) {
  std::map<std::string, int> uses;
  for (const pb::Node& node : nodes) ++uses[node.name()];
  for (const auto& [full, own] : own_names) ++uses[own];
  std::erase_if(own_names, [&](const auto& entry) { return uses[entry.second] > 1; });
  const auto shorten = [&](std::string& text) {
    const std::string_view node = TensorName(text).node;
    if (const auto found = own_names.find(std::string(node)); found != own_names.end())
      text.replace(node.data() - text.data(), node.size(), found->second);
  };
  for (pb::Node& node : nodes) {
    shorten(*node.mutable_name());
    std::ranges::for_each(*node.mutable_input(), shorten);
  }
}

}  // namespace

bool is_plain_call(const pb::Node& node) { return node.op().ends_with("PartitionedCall"); }

void inline_calls(const Model& model, Nodes& nodes, const std::function<bool(const pb::Node&)>& is_wanted) {
  std::map<std::string, std::string> own_names;
  std::deque<std::pair<pb::Node*, int>> calls;
  for (pb::Node& node : nodes) calls.emplace_back(&node, 0);
  for (; !calls.empty(); calls.pop_front()) {
    const auto [call, depth] = calls.front();
    const pb::Function* function = model.function(attribute_or_empty(*call, "f").func().name());
    if (!is_plain_call(*call) || function == nullptr || !is_wanted(*call)) continue;
    check_nesting(depth);
    for (pb::Node& copy : Expansion(model, *function, *call).expand(*call)) {
      own_names[copy.name()] = copy.name().substr(call->name().size() + 1);
      calls.emplace_back(&(*nodes.Add() = std::move(copy)), depth + 1);
    }
    check_node_count(nodes.size());
  }
  if (!own_names.empty()) shorten_names(nodes, std::move(own_names));
}

}  // namespace castiron::tensorflow
