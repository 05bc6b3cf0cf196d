#pragma once

#include "ir/graph.h"

namespace castiron {

/// Runs `step`, and puts the node's name before the message of any error.
template <class Step>
auto in_node(const Source& source, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(error.kind(), source.to_string() + ": " + error.what());
  }
}

}  // namespace castiron
