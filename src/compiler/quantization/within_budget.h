#pragma once

#include "compiler/assembly/sections.h"
#include "plan/plan_data.h"
#include "precision/feeds.h"
#include "precision/quantizer.h"
#include "precision/weight_formats.h"
#include "targets/target.h"

namespace castiron {

/// An optimized graph, and what it takes to give it any precisions.
struct FloatModel {
  const Graph& graph;
  /// Null if no layer is to be quantized.
  Quantizer* quantizer = nullptr;
  WeightRounder& rounder;
  const CompileOptions& options;

  /// The graph for compile_variant().
  Graph with(const LayerPrecisions& precisions, const WeightFormats& formats) const;
};

/// What a budget adds to the options.
struct RaisedLayers {
  std::vector<LayerPrecision> precisions;
  std::vector<LayerWeights> weights;
};

struct BudgetedVariant {
  std::unique_ptr<fb::VariantT> variant;
  RaisedLayers raised;
};

/// Compiles with as few layers raised above `precisions` and `options.weights` as `options.max_error` allows,
/// and says which.
BudgetedVariant compile_within_budget(const FloatModel& model, const Target& target,
                                      const LayerPrecisions& precisions, const CompileOptions& options,
                                      const FeedOptions& feeding, Sections& sections);

}  // namespace castiron
