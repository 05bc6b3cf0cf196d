#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "frontends/import.h"
#include "frontends/tensorflow/body.h"
#include "frontends/tensorflow/call.h"
#include "frontends/tensorflow/checkpoint.h"

namespace castiron::tensorflow {

/// What a node does beside giving results, itself or in the functions that it calls.
struct Effects {
  bool checks = false;
  bool updates = false;

  explicit operator bool() const { return checks || updates; }
};

/// A GraphDef, or the chosen graph of a SavedModel, with its functions and variables.
class Model {
 public:
  Model(const std::filesystem::path& path, const ImportOptions& options);

  const pb::Graph& graph() const { return message_->graph_def(); }
  const ImportOptions& options() const { return options_; }
  /// Keeps the messages alive.
  std::shared_ptr<const void> owner() const { return message_; }
  /// Null if the model has none.
  const pb::Signature* signature() const { return signature_; }

  /// Null if there is none of that name.
  const pb::Node* node(std::string_view name) const;
  const pb::Function* function(std::string_view name) const;
  /// The arguments are its given values.
  const Body& body_of(const pb::Function& function);
  /// Where an output, as functions name it, starts among the node's tensors. None if the node's outputs
  /// are not known by name, as when it has only one.
  std::optional<int> output_position(const pb::Node& node, std::string_view output) const;

  /// The saved value of a variable of the main graph.
  Tensor variable(const pb::Node& node);
  /// The entries of a lookup table of the main graph.
  Table table(const pb::Node& node);
  /// The functions that a node calls.
  std::vector<const pb::Function*> callees(const pb::Node& node) const;
  Effects effects_of(const pb::Node& node) const;
  /// The variables that the nodes imported so far update, each with one such node.
  std::map<std::string, Source>& updates() { return updates_; }
  /// The variables that are the plan's state, each with its value at the start of a run.
  std::map<std::string, Val>& states() { return states_; }
  /// Whether the model updates the variable, and the plan does not.
  bool drops_updates_of(const std::string& variable) const {
    return updates_.contains(variable) && !states_.contains(variable);
  }
  /// See writes.h.
  std::set<std::string>& settled() { return settled_; }
  /// Values that stand in for the saved ones in a trial. A variable whose entry is empty is unknown.
  std::map<std::string, std::optional<Tensor>>& assumed_values() { return assumed_values_; }

  /// Tells the user, once.
  void note(const std::string& remark);
  uint64_t next_serial() { return serial_++; }
  /// Refuses a model that has imported too many.
  void count_node();

 private:
  void choose_signature();
  void index_nodes();
  void inline_what_is_needed();
  Checkpoint& checkpoint();
  Effects effects_of(const pb::Node& node, int depth) const;
  void trace_restores(const Nodes& nodes, const std::map<std::string, std::string>& arguments, int depth);

  const ImportOptions& options_;
  std::shared_ptr<pb::MetaGraph> message_ = std::make_shared<pb::MetaGraph>();
  const pb::Signature* signature_ = nullptr;
  std::optional<std::filesystem::path> checkpoint_prefix_;
  std::optional<Checkpoint> checkpoint_;
  std::map<std::string, std::string> checkpoint_keys_;
  std::map<std::string, Tensor> variables_;
  std::unordered_map<std::string_view, const pb::Node*> nodes_;
  std::unordered_map<std::string_view, const pb::Function*> functions_;
  std::map<const pb::Function*, Body> bodies_;
  mutable std::map<const pb::Function*, Effects> effects_;
  std::map<std::string, Source> updates_;
  std::map<std::string, Val> states_;
  std::set<std::string> settled_;
  std::map<std::string, std::optional<Tensor>> assumed_values_;
  /// By the table's name: the checkpoint's keys for its keys and its values.
  std::map<std::string, std::pair<std::string, std::string>> saved_tables_;
  std::set<std::string> notes_;
  int open_bodies_ = 0;
  uint64_t serial_ = 0;
  int64_t node_count_ = 0;
};

}  // namespace castiron::tensorflow
