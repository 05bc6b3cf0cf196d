#pragma once

#include <functional>

#include "precision/feeds.h"
#include "precision/ranges.h"

namespace castiron {

/// Runs the optimized float `graph` on the samples, and adds the ranges that `ranges` lacks. `load` makes an
/// FP32 engine of a graph. The inputs of the plan being built are `offered` to the iterator.
void calibrate(const Graph& graph, Precision precision, const std::vector<TensorInfo>& offered,
               const CompileOptions& options, const std::function<Engine(Graph)>& load, Ranges& ranges);

}  // namespace castiron
