// Which precision each layer has. A layer is a node of the user's model, known by its name.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "ir/graph.h"

namespace castiron {

struct LayerPrecisions {
  Precision base = Precision::kFp32;
  std::vector<LayerPrecision> overrides;

  /// The last override that matches one of the node's sources, or null.
  const LayerPrecision* override_of(const Node& node) const;
  /// The override's precision; or else kFp32 for a node that keeps it, and `base` for the rest.
  Precision of(const Node& node) const;
  /// The precision of the node's floats on a GPU, which never has 8 bits.
  Precision of_floats(const Node& node) const;
  bool uses(Precision precision) const;
  /// kInt8 or kFp8, if it uses one.
  std::optional<Precision> quantized() const;
};

/// Whether the node stands for one of the model's own operators that quantize or dequantize.
bool is_quantization(const Node& node);

/// Whether one of the node's sources has a name that matches the pattern.
bool has_source(const Node& node, std::string_view pattern);

/// Refuses an entry of --layer-precision or --layer-weights that matches no node of the graph.
void check_overrides(const Graph& graph, const CompileOptions& options);

/// Calls `visit` for each node and the graph that it is in, subgraphs included.
void for_each_node(const Graph& graph, const std::function<void(const Graph&, const Node&)>& visit);

/// "'a', 'b' and 3 more"
std::string some_names(std::span<const std::string> names);

}  // namespace castiron
