#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace castiron {

using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

/// The names of the passes of optimize() and trim().
std::vector<std::string_view> pass_names();

/// Runs the passes that suit every device, on subgraphs too, except those named in `disabled`. It takes the
/// graph so that weights can be freed as soon as a pass has replaced them.
/// `observe` sees the graph after each pass that changed it.
Graph optimize(Graph graph, std::span<const std::string> disabled = {}, const PassObserver& observe = {});

/// The same for the passes that leave parts of the model's tensors uncomputed. They follow calibration, so
/// that a cache has the ranges of whole tensors.
Graph trim(Graph graph, std::span<const std::string> disabled = {}, const PassObserver& observe = {});

}  // namespace castiron
