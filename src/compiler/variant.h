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

struct KernelTime {
  Sources sources;
  /// Whether it only converts, moves or reduces.
  bool is_loop = false;
  /// When it ran alone, or 0 if it was not timed.
  double milliseconds = 0;
};

/// The pipeline from an optimized graph, quantized if at all, to the steps for one device. `times`, if given,
/// receives the kernels of the main block, in order.
std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Target& target,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections,
                                              std::vector<KernelTime>* times = nullptr);

}  // namespace castiron
