#pragma once

#include <map>
#include <set>
#include <tuple>

#include "frontends/import.h"
#include "frontends/onnx/schedule.h"
#include "frontends/onnx/weights.h"

namespace castiron::onnx {

struct Operator;

pb::Model parse_model(const MappedFile& file, const std::filesystem::path& path);

/// A parsed model, and what all its graphs share while they are imported.
class Model {
 public:
  Model(const MappedFile& file, const std::filesystem::path& path, const ImportOptions& options);

  const pb::Model& message() const { return message_; }
  const pb::Graph& graph() const { return message_.graph(); }
  const ImportOptions& options() const { return options_; }
  Weights& weights() { return weights_; }
  /// The version of the default domain in the main graph, or in a function.
  int opset(const pb::Function* function = nullptr) const;

  /// The model-local function that the node calls, or null.
  const pb::Function* function_of(const pb::Node& node) const;
  bool is_custom(const pb::Node& node) const;
  /// Null if the node is a function's or a plugin's, or is not supported.
  const Operator* importer_of(const pb::Node& node) const;
  /// Why the node's operator has no importer; none if it has one.
  std::optional<std::string> refusal_of(const pb::Node& node) const;
  /// Refuses, all at once, the operators among `nodes`, their subgraphs and their functions that have no
  /// importer.
  void require_supported(std::span<const pb::Node* const> nodes) const;

  /// Passes a remark to the user, once.
  void note(const std::string& remark);
  /// Begins another import of the main graph. One that is only a trial makes no remarks.
  void restart(bool is_trial);
  uint64_t next_serial() { return serial_++; }
  /// Refuses a model that has imported too many.
  void count_node();

 private:
  struct Survey;
  void survey(std::span<const pb::Node* const> nodes, Survey& found) const;

  pb::Model message_;
  const ImportOptions& options_;
  Weights weights_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const pb::Function*> functions_;
  std::set<std::string> notes_;
  uint64_t serial_ = 0;
  int64_t node_count_ = 0;
  bool is_trial_ = false;
};

}  // namespace castiron::onnx
