#include "frontends/tensorflow/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/size_limits.h"
#include "frontends/tensorflow/formats.h"
#include "frontends/tensorflow/inlining.h"
#include "frontends/tensorflow/operators.h"
#include "frontends/tensorflow/scope.h"

namespace castiron::tensorflow {
namespace {

std::set<std::string> tags_of(const pb::MetaGraph& graph) {
  return {graph.meta_info_def().tags().begin(), graph.meta_info_def().tags().end()};
}

std::string tags_text(const std::set<std::string>& tags) {
  return "{" + join(tags, ", ", std::identity()) + "}";
}

pb::MetaGraph& choose_graph(pb::SavedModel& model, const std::vector<std::string>& given) {
  if (given.empty() && model.meta_graphs_size() == 1) return *model.mutable_meta_graphs(0);
  std::set<std::string> wanted(given.begin(), given.end());
  if (wanted.empty()) wanted = {"serve"};
  const auto found = std::ranges::find(*model.mutable_meta_graphs(), wanted, tags_of);
  if (found != model.mutable_meta_graphs()->end()) return *found;
  fail_invalid(
      "the SavedModel has no graph with the tags {}; choose one of {} with --tag", tags_text(wanted),
      join(model.meta_graphs(), ", ", [](const pb::MetaGraph& each) { return tags_text(tags_of(each)); }));
}

// The key in the checkpoint, if `tensor` is a copy of what a RestoreV2 node reads.
std::optional<std::string> restored_key(const std::unordered_map<std::string_view, const pb::Node*>& nodes,
                                        std::string_view tensor) {
  constexpr int kMostCopies = 8;
  for (int copies = 0; copies < kMostCopies; ++copies) {
    const TensorName name(tensor);
    const auto found = nodes.find(name.node);
    if (found == nodes.end() || found->second->input().empty()) break;
    const pb::Node& node = *found->second;
    if (node.op() == "RestoreV2" && node.input_size() > 1) {
      const auto keys = nodes.find(TensorName(node.input(1)).node);
      if (keys == nodes.end()) break;
      const pb::Tensor& texts = attribute_or_empty(*keys->second, "value").tensor();
      if (name.index < texts.string_val_size()) return texts.string_val(name.index);
    }
    if (node.op() != "Identity") break;
    tensor = node.input(0);
  }
  return std::nullopt;
}

}  // namespace

Model::Model(const std::filesystem::path& path, const ImportOptions& options) : options_(options) {
  const std::filesystem::path file = options.content ? path : model_file(path);
  std::variant<pb::Graph, pb::SavedModel> content = read_model_file(*options.open(file), file);
  if (auto* saved = std::get_if<pb::SavedModel>(&content)) {
    message_->Swap(&choose_graph(*saved, options.tags));
    const std::filesystem::path beside = options.beside_weights(file);
    if (beside.empty())
      fail_invalid("a SavedModel keeps its variables in its folder; give that with --external-data");
    checkpoint_prefix_ = beside.parent_path() / "variables" / "variables";
    choose_signature();
  } else if (!options.signature.empty() || !options.tags.empty()) {
    fail_invalid("'{}' is a GraphDef, which has no signatures or tags; use --input and --output",
                 path.string());
  } else {
    message_->mutable_graph_def()->Swap(&std::get<pb::Graph>(content));
  }
  index_nodes();
  for (const pb::Function& each : graph().library().function())
    functions_.emplace(each.signature().name(), &each);
  if (checkpoint_prefix_) trace_restores(graph().node(), {}, 0);
  inline_what_is_needed();
}

void Model::index_nodes() {
  nodes_.clear();
  for (const pb::Node& each : graph().node()) {
    if (each.name().starts_with('^') || each.name().find(':') != std::string::npos)
      fail_invalid("a node cannot be named '{}', since ':' and '^' mark its outputs; rename it", each.name());
    nodes_.emplace(each.name(), &each);
  }
}

// That is the calls that fill tables. Of those behind the signature, it is the ones that update variables, or
// all if the user names a tensor that the main graph lacks.
void Model::inline_what_is_needed() {
  std::set<std::string> keys;
  std::vector<std::string> pending = options_.outputs;
  if (signature_ != nullptr) {
    for (const pb::Signature::Entry& entry : signature_->inputs()) keys.insert(entry.key());
    for (const pb::Signature::Entry& entry : signature_->outputs()) {
      keys.insert(entry.key());
      pending.push_back(entry.value().name());
    }
  }
  std::vector<std::string> named = options_.inputs;
  named.insert(named.end(), options_.outputs.begin(), options_.outputs.end());
  for (const auto& [name, text] : options_.constants) named.push_back(name);
  const bool needs_all = std::ranges::any_of(named, [&](const std::string& name) {
    return !keys.contains(name) && node(TensorName(name).node) == nullptr;
  });
  std::set<const pb::Node*> elsewhere;
  for (const pb::Node& each : graph().node()) {
    if (checkpoint_prefix_) elsewhere.insert(&each);
  }
  while (!pending.empty()) {
    const pb::Node* next = node(TensorName(pending.back()).node);
    pending.pop_back();
    if (elsewhere.erase(next) > 0) pending.insert(pending.end(), next->input().begin(), next->input().end());
  }
  const std::string restorer(TensorName(message_->saver_def().restore_op_name()).node);
  inline_calls(*this, *message_->mutable_graph_def()->mutable_node(), [&](const pb::Node& call) {
    const std::vector<const pb::Function*> called = callees(call);
    if (!elsewhere.contains(&call)) return needs_all || effects_of(call).updates;
    return call.name() != restorer && !called.empty() &&
           std::ranges::any_of(called[0]->node_def(), initializes_table);
  });
  index_nodes();
}

void Model::choose_signature() {
  std::map<std::string, const pb::Signature*> offered;
  for (const pb::MetaGraph::Entry& entry : message_->signature_def()) {
    if (!entry.key().starts_with("__saved_model_")) offered[entry.key()] = &entry.value();
  }
  const bool is_chosen = !options_.signature.empty();
  const auto found = !is_chosen && offered.size() == 1
                         ? offered.begin()
                         : offered.find(is_chosen ? options_.signature : "serving_default");
  if (found != offered.end()) {
    signature_ = found->second;
  } else if (offered.empty() && (is_chosen || options_.outputs.empty())) {
    fail_invalid("the SavedModel has no signatures; export it with one, or name its outputs with --output");
  } else if (is_chosen || options_.outputs.empty()) {
    fail_invalid("the SavedModel has no signature '{}'; choose one of {} with --signature",
                 is_chosen ? options_.signature : "serving_default",
                 join(offered, ", ", [](const auto& entry) { return "'" + entry.first + "'"; }));
  }
}

// A variable's key is whatever the saver's nodes restore into it. `arguments` has the main graph's names for
// the arguments of a function.
void Model::trace_restores(const Nodes& nodes, const std::map<std::string, std::string>& arguments,
                           int depth) {
  constexpr int kDeepest = 3;
  std::unordered_map<std::string_view, const pb::Node*> by_name;
  for (const pb::Node& each : nodes) by_name.emplace(each.name(), &each);
  const auto outer_name = [&](const std::string& input) {
    const std::string name(TensorName(input).node);
    return depth == 0 ? name : arguments.contains(name) ? arguments.at(name) : "";
  };
  for (const pb::Node& each : nodes) {
    if ((each.op() == "Assign" || each.op() == "AssignVariableOp") && each.input_size() > 1) {
      if (const auto key = restored_key(by_name, each.input(1)))
        checkpoint_keys_[outer_name(each.input(0))] = *key;
    }
    if (initializes_table(each)) {
      const auto keys = restored_key(by_name, each.input(1));
      const auto values = restored_key(by_name, each.input(2));
      if (keys && values) saved_tables_[outer_name(each.input(0))] = {*keys, *values};
    }
    const pb::Function* callee = function(attribute_or_empty(each, "f").func().name());
    if (callee == nullptr || depth == kDeepest) continue;
    if (depth == 0 && each.name() != TensorName(message_->saver_def().restore_op_name()).node) continue;
    std::map<std::string, std::string> passed;
    for (int i = 0; i < std::min(each.input_size(), callee->signature().input_arg_size()); ++i)
      passed[callee->signature().input_arg(i).name()] = outer_name(each.input(i));
    trace_restores(callee->node_def(), passed, depth + 1);
  }
}

const pb::Node* Model::node(std::string_view name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : found->second;
}

const pb::Function* Model::function(std::string_view name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second;
}

const Body& Model::body_of(const pb::Function& function) {
  if (const auto found = bodies_.find(&function); found != bodies_.end()) return found->second;
  std::vector<std::string> arguments;
  for (const pb::Function::Argument& each : function.signature().input_arg())
    arguments.push_back(each.name());
  // A body asks for those of the functions that it calls.
  check_nesting(++open_bodies_);
  Body body(*this, function.node_def(), arguments, results_of(function), true);
  --open_bodies_;
  return bodies_.emplace(&function, std::move(body)).first->second;
}

std::vector<const pb::Function*> Model::callees(const pb::Node& node) const {
  std::vector<const pb::Function*> found{function(node.op())};
  for (const pb::Node::Attribute& attribute : node.attr()) {
    // The runtime's own notes name the functions for gradients.
    if (attribute.key().starts_with('_')) continue;
    if (attribute.value().has_func()) found.push_back(function(attribute.value().func().name()));
    for (const pb::Value::Callee& each : attribute.value().list().func())
      found.push_back(function(each.name()));
  }
  std::erase(found, nullptr);
  return found;
}

Effects Model::effects_of(const pb::Node& node) const { return effects_of(node, 0); }

Effects Model::effects_of(const pb::Node& node, int depth) const {
  check_nesting(depth);
  const auto add = [](Effects& all, Effects more) {
    all = {all.checks || more.checks, all.updates || more.updates};
  };
  Effects all{node.op() == "Assert" || node.op().starts_with("CheckNumerics"), updates_variable(node.op())};
  for (const pb::Function* callee : callees(node)) {
    // The entry is there while the function is searched, which ends a recursion.
    const auto [entry, is_new] = effects_.try_emplace(callee);
    for (int i = 0; is_new && i < callee->node_def_size(); ++i)
      add(entry->second, effects_of(callee->node_def(i), depth + 1));
    add(all, entry->second);
  }
  return all;
}

std::optional<int> Model::output_position(const pb::Node& node, std::string_view output) const {
  // Three lists for the sparse features come first.
  if (node.op().starts_with("ParseExample") && output == "dense_values")
    return 3 * attribute_or_empty(node, "sparse_types").list().type_size();
  std::vector<std::string_view> names;
  if (const pb::Function* callee = function(node.op())) {
    for (const pb::Function::Argument& each : callee->signature().output_arg())
      names.emplace_back(each.name());
  } else if (const Operator* known = find_operator(node.op())) {
    names = known->outputs;
  }
  if (names.empty()) return std::nullopt;
  if (!contains(names, output)) fail_invalid("{} has no output '{}'", source_of(node).to_string(), output);
  return static_cast<int>(std::ranges::find(names, output) - names.begin());
}

Checkpoint& Model::checkpoint() {
  if (!checkpoint_prefix_) {
    fail_invalid(
        "a GraphDef does not hold the values of variables; freeze the graph, or export a SavedModel");
  }
  return checkpoint_ ? *checkpoint_ : checkpoint_.emplace(*checkpoint_prefix_);
}

Tensor Model::variable(const pb::Node& node) {
  const std::string& key = checkpoint_keys_.try_emplace(node.name(), node.name()).first->second;
  if (!variables_.contains(key)) variables_.emplace(key, checkpoint().load(key));
  return variables_.at(key);
}

Table Model::table(const pb::Node& node) {
  if (const auto saved = saved_tables_.find(node.name()); saved != saved_tables_.end())
    return {checkpoint().load(saved->second.first), checkpoint().load(saved->second.second)};
  const auto filler = std::ranges::find_if(graph().node(), [&](const pb::Node& each) {
    return initializes_table(each) && TensorName(each.input(0)).node == node.name();
  });
  if (filler == graph().node().end())
    fail_unsupported(
        "the model does not hold its entries; build it from a list of keys, and not from a file");
  const Body body(*this, graph().node(), {node.name()}, {filler->input(1), filler->input(2)}, false);
  Builder builder;
  Scope scope(*this, body, builder, {Item::unusable("its entries depend on itself")});
  const auto constant = [&](Port port) {
    const Val value = scope.find(port).value();
    if (!builder.is_constant(value)) fail_unsupported("its entries are not constants");
    return builder.compute(value);
  };
  return {constant(body.results()[0]), constant(body.results()[1])};
}

void Model::count_node() { check_node_count(++node_count_); }

void Model::note(const std::string& remark) {
  if (options_.on_note && notes_.insert(remark).second) options_.on_note(remark);
}

}  // namespace castiron::tensorflow
