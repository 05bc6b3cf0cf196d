#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/inspection/listing.h"

namespace castiron {

/// What a model holds once it is imported, before any pass.
struct GraphSummary {
  std::vector<TensorInfo> inputs, outputs, states;
  std::map<std::string, int64_t> primitives;  ///< How many of each, in subgraphs too.
  int64_t weight_bytes = 0;
};

GraphSummary summarize(const Graph& graph);

/// FP16 or BF16, if any of the graph's GEMMs and convolutions computes in that type. None if none does, or if
/// both occur, since only FP32 holds the values of both.
std::optional<Precision> stated_precision(const Graph& graph);

struct Fault {
  Source node;
  std::string reason;
};

struct ModelSummary {
  Listing listing;
  /// None if the model does not build. Then there are faults, or a problem that is no single node's.
  std::optional<GraphSummary> graph;
  std::vector<Fault> faults;
  std::string problem;
};

/// Throws if the file is damaged, or if the model would build but for the options.
ModelSummary inspect_model(const std::filesystem::path& path, ImportOptions options);

}  // namespace castiron
