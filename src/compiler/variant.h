#pragma once

#include <map>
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
  /// When it ran alone at its largest tuned shapes, or 0 if it was not timed.
  double milliseconds = 0;
};

using InputShapes = std::map<std::string, std::vector<int64_t>>;

struct TuningRecord {
  /// Those of the main block, in order.
  std::vector<KernelTime> kernels;
  /// Those that the plan is tuned for, from small to large.
  std::vector<InputShapes> shapes;
  /// Whether data decides when a loop ends.
  bool has_open_loop = false;
};

/// The pipeline from an optimized graph, quantized if at all, to the steps for one device.
std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Target& target,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections,
                                              TuningRecord* record = nullptr);

}  // namespace castiron
