// Ranks are fixed in a plan, but in ONNX they may depend on the run: a Squeeze without axes drops every
// extent of 1, and the branches of an If may differ. Such a value is imported once for each case, together
// with the nodes that read it, until their results have one rank again.
#pragma once

#include <functional>

#include "frontends/onnx/call.h"

namespace castiron::onnx {

struct RankCase {
  /// A rank-0 bool.
  Val condition;
  /// The extents that are 1 in this case.
  Shape ones;
  /// Makes a scope import this case.
  std::function<void(Scope&)> assume;
};

/// Thrown by a node that cannot be imported before a case is chosen. Exactly one holds in any run.
struct OpenRank : std::exception {
  /// Unless others can be added, the plan holds the first.
  std::vector<RankCase> cases;
  /// The tensor whose rank is open, if it is not a result of that node.
  std::string_view tensor;
  Sources sources;
  /// For a run that needs a case which the plan lacks.
  std::string message;
  /// Whether the case depends on data, so that no shape could be given to avoid the others.
  bool needs_all = false;
};

/// The cases of a tensor with vanishing axes. The first drops none.
OpenRank cases_of(std::string_view name, const Item& item);

/// Some nodes give the same elements whether or not an input's vanishing axes are there. This is the input
/// whose vanishing axes the results then have, or an empty item if they have none. It is nothing for all
/// other nodes.
std::optional<Item> pass_vanishing(const pb::Node& node, const Items& inputs, int opset);

}  // namespace castiron::onnx
