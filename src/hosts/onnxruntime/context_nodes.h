// Plans in the EPContext nodes of a model, so that later sessions need not compile.
#pragma once

#include <filesystem>

#include "castiron/runtime.h"
#include "hosts/onnxruntime/api.h"

namespace castiron::onnxruntime {

/// From the session's options "ep.context_*".
struct ContextSettings {
  explicit ContextSettings(const Ort::ConstSessionOptions& options);

  bool is_enabled;
  /// Whether plans lie in the model, and not in files beside it.
  bool embeds;
  std::filesystem::path model_path;
  std::string name_prefix;
};

bool is_own_context_node(const Ort::ConstNode& node);

Plan load_context(const Ort::ConstNode& node, const Ort::ConstGraph& graph, const ContextSettings& settings);

/// The EPContext node that stands for a fused one. Unless it embeds the plan, this writes the plan's file.
Ort::Node save_context(const Plan& plan, const Ort::ConstNode& fused, const Ort::ConstGraph& graph,
                       const ContextSettings& settings);

}  // namespace castiron::onnxruntime
