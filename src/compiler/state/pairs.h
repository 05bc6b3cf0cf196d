// Which outputs a context keeps, and which inputs they feed.
#pragma once

#include <optional>
#include <string>

#include "frontends/import.h"

namespace castiron {

/// The graph with the pairs marked as state. All of its states, those of the importer too, are then its last
/// inputs and its last outputs. Names may be aliases.
Graph with_states(const Graph& graph, std::span<const StatePair> pairs, const Aliases& aliases);

/// A note on the outputs that look like the next values of inputs, such as `present.0` of `past.0`, if any.
std::optional<std::string> suggest_states(const Graph& graph);

}  // namespace castiron
