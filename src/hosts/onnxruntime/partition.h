#pragma once

#include "hosts/onnxruntime/to_model.h"

namespace castiron::onnxruntime {

struct Partition {
  /// Each can be compiled, and none depends on itself through a node outside it.
  std::vector<Subgraph> parts;
  /// For each node that is left to ONNX Runtime: which it is, and why.
  std::vector<std::string> refusals;
};

/// Nodes that a provider has taken already, and EPContext nodes, are in no part and no refusal.
Partition find_parts(const Ort::ConstGraph& graph, const ImportOptions& options);

}  // namespace castiron::onnxruntime
