#include "frontends/onnx/scope.h"

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/rank_cases.h"
#include "frontends/size_limits.h"

namespace castiron::onnx {
namespace {

// Operators that only move the elements of a narrow type leave them of that type.
void inherit_narrow_type(const Item& input, Items& results) {
  if (input.type == nullptr || input.type->narrow_bits == 0) return;
  for (Item& result : results) {
    if (result.tensor && result.type == nullptr && result.tensor.dtype() == input.type->dtype)
      result.type = input.type;
  }
}

}  // namespace

const pb::Attribute* Frame::resolve(const pb::Attribute& attribute) const {
  if (attribute.reference().empty()) return &attribute;
  const auto found = attributes.find(attribute.reference());
  return found == attributes.end() ? nullptr : found->second;
}

Scope::Scope(Scope& parent, Nested* nested)
    : model_(parent.model_),
      builder_(nested != nullptr ? nested->builder() : parent.builder_),
      frame_(parent.frame_),
      parent_(&parent),
      nested_(nested),
      depth_(parent.depth_ + 1),
      tries_cases_(parent.tries_cases_) {}

Source Scope::source_of(const pb::Node& node) const {
  Source source = onnx::source_of(node);
  source.name.insert(0, frame_.name_prefix);
  return source;
}

Val Scope::iteration() const {
  const Scope* outer = parent_ != nullptr ? parent_ : caller_;
  if (outer == nullptr) return builder_.scalar(0, DType::kI64);
  return nested_ != nullptr ? nested_->iteration_within(outer->iteration()) : outer->iteration();
}

void Scope::declare_initializers(const pb::Graph& graph) {
  for (const pb::Tensor& tensor : graph.initializers()) dense_[tensor.name()] = &tensor;
  for (const pb::SparseTensor& tensor : graph.sparse_initializers())
    sparse_[tensor.values().name()] = &tensor;
}

void Scope::define(std::string_view name, Item item) {
  if (item.tensor && frame_.name_prefix.empty()) builder_.name(item.tensor, std::string(name));
  items_.emplace(name, std::move(item));
}

Item Scope::constant(const pb::Tensor& message, std::string_view weight_name) {
  const Weight own = model_.weights().weight(message);
  return {builder_.constant(weight_name.empty()
                                ? own
                                : model_.options().named(own, frame_.name_prefix + std::string(weight_name))),
          &element_type(message.element_type())};
}

Item Scope::constant(const pb::SparseTensor& message) {
  return {builder_.constant(model_.weights().load(message)), &element_type(message.values().element_type())};
}

Item Scope::find(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (dense_.contains(name)) {
    define(name, constant(*dense_[name], name));
  } else if (sparse_.contains(name)) {
    define(name, constant(*sparse_[name]));
  } else {
    define(name, from_parent(name));
  }
  return items_.at(name);
}

Item Scope::from_parent(std::string_view name) {
  if (parent_ == nullptr)
    fail_invalid("the tensor '{}' is no input, no initializer and no node's result", name);
  Item item = parent_->find(name);
  if (nested_ == nullptr) return item;
  if (item.tensor) item.tensor = nested_->capture(item.tensor);
  if (item.list) item.list = item.list->captured_by(*nested_);
  return item;
}

std::optional<int> Scope::assumed_branch(const pb::Node& node) const {
  const auto found = branches_.find(&node);
  return found != branches_.end() ? std::optional(found->second) : std::nullopt;
}

void Scope::import_nodes(std::span<const pb::Node* const> nodes, const Names& kept,
                         const std::function<bool()>& is_done) {
  const Sources outer_sources = builder_.sources();
  while (!nodes.empty() && !(is_done && is_done())) {
    const auto source = std::make_shared<const Source>(source_of(*nodes[0]));
    builder_.set_sources({source});
    size_t imported = 1;
    try {
      define_results(*nodes[0]);
    } catch (const OpenRank& open) {
      imported = import_cases(open, nodes, kept);
    } catch (const Error& error) {
      builder_.set_sources(outer_sources);
      throw Error(error.kind(), source->to_string() + ": " + error.what());
    }
    nodes = nodes.subspan(imported);
  }
  builder_.set_sources(outer_sources);
}

void Scope::define_results(const pb::Node& node) {
  Items results = import_node(node);
  for (int i = 0; i < node.outputs_size(); ++i) {
    if (node.outputs(i).empty()) continue;
    if (i >= count_of(results))
      fail_invalid("it has {} outputs where {} are possible", node.outputs_size(), results.size());
    define(node.outputs(i), std::move(results[i]));
  }
}

Items Scope::import_node(const pb::Node& node) {
  model_.count_node();
  Items inputs;
  for (const std::string& name : node.inputs()) {
    const std::string_view refusal = inputs.emplace_back(find(name)).refusal;
    if (!refusal.empty()) fail_unsupported("it reads '{}', but {}", name, refusal);
  }
  const Operator* known = model_.importer_of(node);
  if (known == nullptr && !model_.is_custom(node))
    return inline_function(*model_.function_of(node), node, inputs);
  const std::optional<Item> passed = pass_vanishing(node, inputs, frame_.opset);
  for (int i = 0; i < count_of(inputs); ++i) {
    if (!passed && !inputs[i].vanishing.empty()) throw cases_of(node.inputs(i), inputs[i]);
    inputs[i].vanishing.clear();
  }
  const Call call(*this, node, std::move(inputs));
  if (known == nullptr) {
    const std::vector<Val> results = model_.options().custom_operators->add(builder_, call.as_custom());
    return {results.begin(), results.end()};
  }
  Items results = known->import(call);
  call.check_all_read();
  inherit_narrow_type(call.item(0), results);
  for (Item& result : results) {
    if (!passed || passed->vanishing.empty()) break;
    result.vanishing = passed->vanishing;
    result.squeezed_by = passed->squeezed_by;
  }
  return results;
}

Items Scope::inline_function(const pb::Function& function, const pb::Node& node, const Items& arguments) {
  if (count_of(arguments) > function.inputs_size())
    fail_invalid("it has {} inputs, but its function takes {}", arguments.size(), function.inputs_size());
  Frame frame{model_.opset(&function), source_of(node).name + "/"};
  for (const pb::Attribute& attribute : function.defaults()) frame.attributes[attribute.name()] = &attribute;
  for (const pb::Attribute& attribute : node.attributes()) {
    if (const pb::Attribute* given = frame_.resolve(attribute)) frame.attributes[attribute.name()] = given;
  }
  Scope body(model_, builder_, frame);
  body.caller_ = this;
  body.depth_ = depth_ + 1;
  body.tries_cases_ = tries_cases_;
  for (int i = 0; i < function.inputs_size(); ++i)
    body.define(function.inputs(i), i < count_of(arguments) ? arguments[i] : Item());
  return body.import_body(function.nodes(), Names(function.outputs().begin(), function.outputs().end()));
}

Items Scope::import_subgraph(const pb::Graph& graph, const Items& arguments) {
  declare_initializers(graph);
  Names inputs = names_of(graph.inputs());
  // Old files list a subgraph's initializers among its inputs, after the real ones.
  while (inputs.size() > arguments.size() && is_initializer(inputs.back())) inputs.pop_back();
  if (inputs.size() != arguments.size())
    fail_invalid("its subgraph takes {} inputs where {} are given", inputs.size(), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) define(inputs[i], arguments[i]);
  const Names outputs = names_of(graph.outputs());
  Items results = import_body(graph.nodes(), outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!find(outputs[i]).vanishing.empty()) import_cases(cases_of(outputs[i], results[i]), {}, {});
    results[i] = find(outputs[i]);
  }
  return results;
}

Items Scope::import_body(const Nodes& nodes, const Names& outputs) {
  check_nesting(depth_);
  import_nodes(schedule(nodes, outputs), outputs);
  Items results;
  for (const std::string_view name : outputs) results.push_back(find(name));
  return results;
}

}  // namespace castiron::onnx
