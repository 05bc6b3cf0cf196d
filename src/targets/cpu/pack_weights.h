// Constants in the layout of runtime/cpu/gemm/panels.h, made straight from the model's own memory.
#pragma once

#include "fusion/region.h"

namespace castiron::cpu {

/// The results have the shape [matrices, panels, K, 16], and the constant's type. This one takes the first
/// matrix of a view of rank 4.
Tensor pack_matrix(const Tensor& constant, const View& view);

/// Of weights [o, kernel h, kernel w, c], a matrix for each group of o.
Tensor pack_filters(const Tensor& constant, const View& view, int64_t groups);

struct PackedQuads {
  /// Of int32, each four int8.
  Tensor panels;
  /// Of each filter's weights.
  std::vector<int64_t> sums;
};

/// As pack_filters() for int8 weights, with c filled up to whole quads.
PackedQuads pack_quads(const Tensor& constant, const View& view, int64_t groups);

}  // namespace castiron::cpu
