// The ranges that calibration finds, and the tensors that they belong to.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "ir/graph.h"
#include "precision/bounds.h"

namespace castiron {

/// As in a calibration cache, a range is kept as the size of one of this many steps.
constexpr double kCacheSteps = 127;

/// By a tensor's name, its largest magnitude over kCacheSteps.
using Ranges = std::map<std::string, float>;

/// A tensor that needs a range if every GEMM that can runs in 8 bits.
struct RangedTensor {
  ValueId value = 0;
  /// The names of the model's tensors that have the same elements. If there are none, one is made from the
  /// node's name.
  std::vector<std::string> names;
  Bounds bounds;
  int channel_axis = 0;
  /// The extent of that axis if a MatMul by weights or a depthwise Conv reads it, and else 0.
  int64_t row_length = 0;
  bool feeds_depthwise = false;

  /// Null if there is none under any of the names.
  const float* find_in(const Ranges& ranges) const;
};

std::vector<RangedTensor> find_ranged_tensors(const Graph& graph, Precision precision);

}  // namespace castiron
