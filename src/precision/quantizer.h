#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/quantized.h"
#include "precision/layers.h"
#include "precision/ranges.h"

namespace castiron {

/// Turns the GEMMs of an optimized float graph into 8-bit ones, for any choice of layers.
class Quantizer {
 public:
  /// `graph` must outlive it. `precision` is kInt8 or kFp8.
  Quantizer(const Graph& graph, const Ranges& ranges, Precision precision);

  Precision precision() const { return precision_; }

  /// Marks the nodes that stay in floats, since they are faster so on the device at hand, unless an override
  /// names them.
  void set_slower(std::vector<bool> is_slower) { is_slower_ = std::move(is_slower); }

  /// For each node, whether it is a GEMM that should run in 8 bits, given a range.
  std::vector<bool> wanted_gemms(const LayerPrecisions& precisions) const;
  bool has_ranges(const Node& gemm) const;
  /// Those of them that have one, and finite weights.
  std::vector<bool> quantized_gemms(const LayerPrecisions& precisions);

  /// How each node would be quantized, apart from the scales.
  std::string describe(const LayerPrecisions& precisions);

  /// The graph with its quantized_gemms() quantized. Optimizing it merges the scales.
  Graph quantize(const LayerPrecisions& precisions);

 private:
  bool has_range(ValueId value) const { return largest_[value] > 0; }
  struct Weights : QuantizedWeights {
    /// Empty unless the GEMM is_by_token().
    std::vector<double> factors;
  };

  /// See token_scales.h.
  bool is_by_token(const Node& gemm) const {
    return gemm.is<op::MatMul>() && channels_.contains(gemm.inputs[0]);
  }
  const Weights* weights_of(const Node& gemm);

  const Graph& graph_;
  Precision precision_;
  std::vector<double> largest_;
  std::vector<Bounds> bounds_;
  std::vector<bool> is_tiny_, is_slower_;
  std::map<ValueId, std::vector<double>> channels_;
  /// By the weights, and the activations that they are smoothed for, or -1.
  std::map<std::pair<ValueId, ValueId>, std::optional<Weights>> weights_;
};

}  // namespace castiron
