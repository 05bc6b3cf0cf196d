#pragma once

#include <vector>

#include "fusion/schedule.h"

namespace castiron {

/// The type that each value has if it is stored. Arithmetic is float32 in any precision; reduced precision
/// only narrows what is stored. That is what GEMMs read, and their results through functions that
/// do not blow values up. Squares, exponentials, long sums and masks with huge constants keep float32. A
/// constant keeps its Weight::element_dtype(), unless it `is_tied`, and so is read by a GEMM where it lies.
std::vector<DType> assign_storage_types(const Graph& graph, const SiteOf& site_of,
                                        const std::vector<bool>& is_tied);

}  // namespace castiron
