// Stores the weights of GEMMs and embeddings in the formats that the user asks for.
#pragma once

#include <functional>
#include <map>

#include "passes/weight_matrices.h"
#include "precision/feeds.h"

namespace castiron {

/// A matrix that can be rounded, with the nodes that read it.
struct WeightLayer {
  WeightMatrix matrix;
  std::vector<const Node*> readers;
  /// Whether it is a GEMM of the main graph, and no table too, so that samples can show its inputs.
  bool can_observe = true;

  /// The model's name for a GEMM that reads it, if there is one, and else for a Gather.
  std::string name() const;
};

/// Left out are small matrices, those that are packed already or must stay in FP32, and tables whose rows
/// multiply other values, as the sines of RoPE do.
std::vector<WeightLayer> find_weight_layers(const Graph& graph);

struct WeightFormats {
  WeightFormat base = WeightFormat::kFloat;
  std::vector<LayerWeights> overrides;

  /// The last override that matches one of the layer's nodes, or null.
  const LayerWeights* override_of(const WeightLayer& layer) const;
  WeightFormat of(const WeightLayer& layer) const;
  bool rounds_any() const;
};

/// Rounds each matrix once for each format, however many graphs it is in.
class WeightRounder {
 public:
  /// Runs `graph` on the samples, and rounds the layers for the inputs that they get. `load` makes an FP32
  /// engine of a graph.
  void calibrate(const Graph& graph, const WeightFormats& formats, const CompileOptions& options,
                 const FeedOptions& feeding, const std::function<Engine(Graph)>& load);

  /// The graph with its layers in these formats. Those that calibrate() has not met are rounded to nearest.
  Graph round(Graph graph, const WeightFormats& formats);

 private:
  /// A hash of the matrix's content, and the format.
  using Key = std::pair<uint64_t, WeightFormat>;

  std::map<Key, std::optional<BlockMatrix>> rounded_;
};

}  // namespace castiron
