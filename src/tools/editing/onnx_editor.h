#pragma once

#include <map>
#include <set>

#include "frontends/import.h"
#include "frontends/onnx/schedule.h"

namespace castiron::onnx {

/// Makes models of parts of an ONNX model, with the types and constants that importing it shows. Nodes that
/// cannot be imported are kept as they are.
class Editor {
 public:
  /// The options cut the model and fix its shapes. With `folds`, constant results are computed.
  Editor(const std::filesystem::path& path, ImportOptions options, bool folds);

  /// The nodes that the outputs need, in order.
  const std::vector<const pb::Node*>& nodes() const { return nodes_; }

  /// All of nodes(), with unique names, and with the types of their results.
  pb::Model whole() const;

  /// Some of nodes(). What they read of the others becomes an input, and what none of them reads an output.
  /// None if such an input's type is unknown.
  std::optional<pb::Model> part(std::span<const pb::Node* const> kept) const;

 private:
  struct Fact {
    TensorType type;
    std::optional<Tensor> constant;
  };

  void learn(const std::filesystem::path& path, ImportOptions options, bool folds);
  /// With `fills`, an extent that has no name takes a typical value.
  pb::ValueInfo describe(std::string_view name, bool fills = false) const;
  pb::Model assemble(std::span<const pb::Node* const> nodes, const Names& outputs, bool fills) const;

  pb::Model model_;
  std::vector<std::string> cuts_, outputs_;
  bool keeps_inputs_;
  std::set<std::string> axis_names_;
  std::map<std::string, Fact, std::less<>> facts_;
  std::vector<const pb::Node*> nodes_;
};

}  // namespace castiron::onnx
