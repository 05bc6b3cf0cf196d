#pragma once

#include "compiler/devices.h"
#include "precision/feeds.h"
#include "precision/quantizer.h"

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

/// Compiles with as few layers raised above `precisions` as `options.max_error` allows, and says which.
std::unique_ptr<fb::VariantT> compile_within_budget(const FloatModel& model, const Backend& backend,
                                                    const LayerPrecisions& precisions,
                                                    const CompileOptions& options, const FeedOptions& feeding,
                                                    Sections& sections);

}  // namespace castiron
