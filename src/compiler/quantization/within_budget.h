#pragma once

#include "compiler/assembly/sections.h"
#include "plan/plan_data.h"
#include "precision/feeds.h"
#include "precision/quantizer.h"
#include "targets/target.h"

namespace castiron {

/// An optimized graph, and what it takes to give it any precisions.
struct FloatModel {
  const Graph& graph;
  /// Null if no layer is to be quantized.
  Quantizer* quantizer = nullptr;
  std::span<const std::string> disabled_passes;

  /// The graph for compile_variant().
  Graph with(const LayerPrecisions& precisions) const;
};

struct BudgetedVariant {
  std::unique_ptr<fb::VariantT> variant;
  std::vector<LayerPrecision> raised;
};

/// Compiles with as few layers raised above `precisions` as `options.max_error` allows, and says which.
BudgetedVariant compile_within_budget(const FloatModel& model, const Target& target,
                                      const LayerPrecisions& precisions, const CompileOptions& options,
                                      const FeedOptions& feeding, Sections& sections);

}  // namespace castiron
