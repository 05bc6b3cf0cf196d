#pragma once

#include "base/options/table.h"
#include "hosts/onnxruntime/context_nodes.h"
#include "hosts/onnxruntime/to_model.h"

namespace castiron::onnxruntime {

/// The execution provider of one session.
class Provider : public OrtEp {
 public:
  /// `device` is "cpu" or "cuda:N", where the session keeps its tensors.
  Provider(const std::string& device, const Ort::ConstSessionOptions& session, const OrtLogger& logger);

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) const;
  Plan compile(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, bool is_only) const;
  void compile_all(std::span<const OrtGraph* const> graphs, const OrtNode** fused,
                   OrtNodeComputeInfo** kernels, OrtNode** context_nodes) const;

  const OrtLogger& logger_;
  ContextSettings context_settings_;
  CompileOptions building_;
  OpenOptions loading_;
};

}  // namespace castiron::onnxruntime
