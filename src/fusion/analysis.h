// What fusion needs to know about a graph before it forms any kernel.
#pragma once

#include <map>
#include <vector>

#include "fusion/indexing.h"
#include "fusion/schedule.h"
#include "fusion/state_updates.h"

namespace castiron {

/// A GEMM or convolution, the anchor, with the elementwise nodes that follow it: a bias, an activation, a
/// residual. They run on the accumulators before these are stored, so nothing else may read the values
/// between them.
struct Epilogue {
  NodeId anchor = 0;
  /// Ascending. The last one gives the value that is stored; with none, the anchor does.
  std::vector<NodeId> members;
};

/// For each value, whether it is a constant that both a Gather and a GEMM read, and that is stored once.
std::vector<bool> find_tied_weights(const Graph& graph);

struct Analysis {
  /// `loop` is set if the graph is its body.
  Analysis(const Graph& source, const SiteOf& site_of, const op::Loop* loop);

  /// Whether a loop program can compute the node.
  static bool is_loop_node(const Node& node);
  /// Whether a Concat's parts are written into its buffer one by one, rather than selected by a loop.
  bool is_assembled(const Node& node) const;
  /// Whether the value is a cast between floats that is stored in the same type as its operand, and so has
  /// the same bits.
  bool is_stored_as_operand(ValueId value) const;
  /// Whether the node is a Concat that adds to the end of a carried value which grows, or of a state.
  bool appends(const Node& node) const;

  const Graph& graph;
  const op::Loop* loop;
  /// Graph::users()
  std::vector<std::vector<NodeId>> users;
  /// For each value, the order of its axes in memory, if it is stored: NHWC around convolutions.
  std::vector<Order> orders;
  std::vector<bool> is_tied;
  /// For each value, its type in memory, which may be narrower than its type in the graph.
  std::vector<DType> storage;
  /// For each value, whether a few instructions and no load compute it.
  std::vector<bool> is_free;
  /// For each value, whether it is part of an attention's bias that each reader computes for itself, from
  /// values that are much smaller.
  std::vector<bool> is_inlined;
  /// For each value, whether it is an 8-bit tensor on its way to floats, which each reader does for itself.
  std::vector<bool> is_widening;
  /// For each value, how often it is read, counting each read of a view or a widening of it.
  std::vector<int> reads;
  /// For each value, whether it is a reduction's result, or a function of one at the reduced shape.
  std::vector<bool> is_statistic;
  /// For each node, Site::device.
  std::vector<int> device;
  /// For each node, how many before it define symbols. A buffer cannot be sized before its stage.
  std::vector<int> stage;
  std::vector<StateUpdate> states;
  /// For each value, whether it lies in the buffer of a state that is not replaced.
  std::vector<bool> is_in_state;
  /// By the value that each stores.
  std::map<ValueId, Epilogue> epilogues;
};

}  // namespace castiron
