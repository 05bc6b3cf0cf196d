// What the options ask of the precision.
#pragma once

#include "precision/layers.h"
#include "targets/target.h"

namespace castiron {

/// Refuses precision options that contradict each other, or that the targets cannot serve.
void check_precision_options(const CompileOptions& options, const Targets& targets);

/// Whether the imported graph has nodes of a model that was quantized elsewhere.
bool mentions_quantization(const Graph& graph);

/// Warns if the options or the optimized graph have FP8 layers, and the target has no such type.
void note_missing_fp8(const Graph& graph, const Target& target, const CompileOptions& options);

struct PrecisionRequest {
  LayerPrecisions precisions;
  /// Whether float GEMMs are to become 8-bit ones.
  bool quantizes = false;
};

/// `graph` is optimized. INT8 with nothing to take scales from is refused.
PrecisionRequest resolve_precisions(const Graph& graph, bool was_quantized, const CompileOptions& options);

}  // namespace castiron
