// Gathers and scatters in the forms that source formats have, and results whose size depends on the data.
#pragma once

#include "ir/math.h"

namespace castiron {

/// NumPy's take(): `indices` replace one axis. Indices that are known become a view.
Val gather_axis(Val data, Val indices, int axis);
/// NumPy's take_along_axis() and put_along_axis().
Val gather_elements(Val data, Val indices, int axis);
Val scatter_elements(Val data, Val indices, Val updates, int axis, std::optional<Fn> combine);
/// The last axis of `indices` holds coordinates into the axes of `data` after its first `batch_axes`.
Val gather_nd(Val data, Val indices, int batch_axes);
Val scatter_nd(Val data, Val indices, Val updates, std::optional<Fn> combine);
/// `count` rows of zeros, of which row `places[i]` becomes `rows[i]`. Of equal places, the last wins.
Val place_rows(Val rows, Val places, const Dim& count);

/// The diagonal of each matrix in the last two axes that lies `offset` above the main one.
Val diagonal_of(Val matrices, int64_t offset);

/// Reverses the first `lengths[b]` steps of each sequence b of `x`, which is [time, batch, ...].
Val reverse_prefixes(Val x, Val lengths);

/// A bool tensor with a new `axis` of `depth`, true where the position equals the index.
Val one_hot(Val indices, const Dim& depth, int axis);

/// The ascending int64 positions at which a bool vector is true.
Val true_positions(Val mask);
/// [rank, count]: the coordinates of the elements that are not zero.
Val nonzero(Val x);
/// Row-major positions in a tensor of `shape`, as one tensor of coordinates for each axis.
std::vector<Val> unravel(Val positions, const Shape& shape);

struct Unique {
  Val values;
  Val first_positions, inverse, counts;  ///< int64 vectors, as in NumPy.
};

/// The distinct slices of `x` along `axis`, ascending if `sorted`, else in order of first appearance.
Unique unique(Val x, int axis, bool sorted);

}  // namespace castiron
