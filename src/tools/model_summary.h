#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

class Graph;

/// What a model holds once it is imported, before any pass.
struct ModelSummary {
  std::vector<TensorInfo> inputs, outputs;
  std::map<std::string, int64_t> primitives;  ///< How many of each, in subgraphs too.
  int64_t weight_bytes = 0;
};

ModelSummary summarize(const Graph& graph);

}  // namespace castiron
