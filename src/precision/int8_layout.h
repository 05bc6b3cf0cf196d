// Which GEMMs run in 8 bits, and which tensors are then stored in INT8.
#pragma once

#include <functional>
#include <vector>

#include "castiron/compiler.h"
#include "ir/graph.h"

namespace castiron {

/// Whether it is a Conv each of whose filters reads one of several channels.
bool is_depthwise(const Graph& graph, const Node& node);

/// Whether the node is a float MatMul or Conv with constant weights. FP8 takes no depthwise one, but
/// attention.
bool is_quantizable(const Graph& graph, const Node& node, Precision precision = Precision::kInt8);

/// The operands that such a node reads in 8 bits, apart from its weights.
std::span<const ValueId> activations_of(const Node& node);

/// For each node, whether it is a GEMM too small to gain from 8 bits, such as a classifier's last layer or a
/// patch embedding.
std::vector<bool> find_tiny_gemms(const Graph& graph);

/// How one value is held.
struct Int8Use {
  /// Values that share a scale have the same number here. It is -1 for those that are only floats.
  int group = -1;
  /// Its INT8 values are moved or pooled from its operands', rather than rounded from its floats.
  bool is_carried = false;
  /// Readers of floats get them from its INT8 values, so that nothing else is stored.
  bool is_narrow = false;
  bool has_float_reader = false;
  /// Arithmetic reads its INT8 values, so the group's range must cover it.
  bool needs_range = false;
  /// A convolution pads it.
  bool is_padded = false;
};

/// The use of each value if the nodes marked in `is_integer` read INT8. Their inputs must have a range; no
/// other value without one will need it. Fewer such nodes never need more ranges.
std::vector<Int8Use> lay_out_int8(const Graph& graph, const std::vector<bool>& is_integer,
                                  const std::function<bool(ValueId)>& has_range);

}  // namespace castiron
