#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// The result types of `op`. Operands that can be proved not to fit are invalid input; extents that might
/// differ at run time are the builder's to check, with Require nodes.
std::vector<TensorType> infer_types(const Op& op, std::span<const TensorType* const> operands);

/// How many whole windows fit along an axis.
Dim window_count(const Dim& extent, const Dim& size, int64_t stride, int64_t dilation);

/// Checks order, types and symbols, in subgraphs too. A fault is an internal error that names `stage`.
void verify(const Graph& graph, std::string_view stage);

}  // namespace castiron
