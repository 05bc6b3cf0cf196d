#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace castiron {

/// What a graph's checks say about an axis that has no range.
struct KnownExtent {
  /// Below this, a check fails or a convolution has no image.
  int64_t least = 0;
  /// The one extent that passes, or 0. The axis is tuned for it, but stays dynamic, so that the check can
  /// give its own message.
  int64_t only = 0;
};

/// By the name of an axis's symbol.
using KnownExtents = std::map<std::string, KnownExtent>;

/// For those of the inputs' unbounded axes of which something is known. Importing again with these makes
/// formulas such as min(height, 1) or (height - 1) / 2 simple.
KnownExtents find_known_extents(const Graph& graph);

}  // namespace castiron
