// Tools that write a model.
#pragma once

#include "frontends/import.h"

namespace castiron {

/// Writes the part of an ONNX model that the options cut out, sorted, without dead nodes, with unique node
/// names and with the shapes that follow. With `folds`, what depends on no input is computed.
void rewrite_onnx(const std::filesystem::path& source, const ImportOptions& options, bool folds,
                  const std::filesystem::path& destination);

struct ReduceOptions {
  ImportOptions import;
  /// How a model file fails; none if it does not. Failures are the same if their texts are, apart from names
  /// and numbers.
  std::function<std::optional<std::string>(const std::filesystem::path&)> check;
  bool anonymize = false;
  std::function<void(const Progress&)> on_progress;
};

struct Reduction {
  size_t nodes_before = 0, nodes_after = 0, trials = 0;
  std::string failure;  ///< That of the model that was written.
};

/// Writes a part of an ONNX model or a GraphDef that fails as the whole does, and from which no one node can
/// go.
Reduction reduce_model(const std::filesystem::path& source, const ReduceOptions& options,
                       const std::filesystem::path& destination);

}  // namespace castiron
