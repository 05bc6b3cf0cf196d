// From ONNX Runtime's graph back to an ONNX model, for the importer.
#pragma once

#include <span>

#include "frontends/import.h"
#include "hosts/onnxruntime/api.h"

namespace castiron::onnxruntime {

/// Some nodes of a graph, in order, with the values that pass in and out. Constants are not among the inputs.
struct Subgraph {
  std::vector<Ort::ConstNode> nodes;
  std::vector<Ort::ConstValueInfo> inputs, outputs;
};

/// With those that its subgraphs take from outside, and without those that are left out.
std::vector<Ort::ConstValueInfo> values_read(const Ort::ConstNode& node);
std::vector<Ort::ConstValueInfo> values_given(const Ort::ConstNode& node);

class PartModel {
 public:
  /// Large weights stay in ONNX Runtime's memory, so `graph` must outlive this.
  PartModel(const Ort::ConstGraph& graph, const Subgraph& part);

  Graph import(ImportOptions options, Aliases* aliases = nullptr) const;
  /// The name in messages of each of the part's nodes. They all differ.
  const std::vector<std::string>& node_names() const { return node_names_; }

 private:
  std::string message_;
  std::map<std::string, std::shared_ptr<const MappedFile>> weights_;
  std::vector<std::string> node_names_;
};

}  // namespace castiron::onnxruntime
