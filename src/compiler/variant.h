#pragma once

#include <memory>

#include "castiron/compiler.h"
#include "compiler/assembly/sections.h"
#include "passes/pipeline.h"
#include "precision/layers.h"
#include "targets/target.h"

namespace castiron {

/// Prints graphs for `options.on_graph`. The options must outlive it.
PassObserver graph_observer(const CompileOptions& options);

/// The pipeline from an optimized graph, quantized if at all, to the steps for one device.
std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Target& target,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections);

}  // namespace castiron
