// The importers' checks of base/limits.h.
#pragma once

#include "base/error.h"
#include "base/limits.h"

namespace castiron {

/// A few functions that each call the next twice stand for more nodes than any memory holds.
inline void check_node_count(int64_t count) {
  if (count > limits::kNodes) {
    fail_unsupported(
        "the model has over {} nodes, counting a function's at each call; split it with --output",
        limits::kNodes);
  }
}

inline void check_nesting(int64_t depth) {
  if (depth > limits::kNesting)
    fail_invalid("a function calls itself, or functions and subgraphs are nested over {} deep",
                 limits::kNesting);
}

/// For the results of one node, or the items of a sequence.
inline int64_t checked_parts(int64_t count) {
  if (count < 0) fail_invalid("it cannot have {} parts", count);
  if (count > limits::kParts)
    fail_unsupported("it has {} parts, over the limit of {}", count, limits::kParts);
  return count;
}

}  // namespace castiron
