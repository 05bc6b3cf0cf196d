// Index arithmetic: which element of its operand a view reads, and where an element lies in memory.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// One formula for each axis.
using Index = std::vector<Dim>;

/// Axes from the slowest in memory to the fastest.
using Order = std::vector<int>;

Shape strides_of(const Shape& shape, const Order& order);
Shape row_major_strides(const Shape& shape);

/// index · strides. Quotients and remainders of one number are put together again.
Dim offset_of(const Index& index, const Shape& strides);

/// The index of row-major element number `position`.
Index unravel(const Dim& position, std::span<const Dim> shape);

/// Runs of axes that hold the same elements on both sides of a reshape. Axes of extent 1 are left out.
struct ReshapeGroup {
  std::vector<int> from, to;
};
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to);

/// The index in a tensor of shape `to` of the element that has `index` in its reshape `from`.
Index reshape_index(const Index& index, const Shape& from, const Shape& to);

/// The element of its operand that a node which is_view() has at `index`.
Index operand_index(const Graph& graph, const Node& view, const Index& index);

/// Whether a view reads some elements of its operand more than once.
bool repeats_elements(const Graph& graph, const Node& view);

}  // namespace castiron
