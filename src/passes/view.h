#pragma once

#include <vector>

#include "passes/match.h"

namespace castiron {

/// A chain of Reshapes, Transposes, Slices and Broadcasts as one function of the value that it starts from.
/// That value's elements are laid out as a grid of pieces; each axis of the view runs over some of them.
class AxisView {
 public:
  /// As much of the chain that ends in `x` as can be composed.
  explicit AxisView(Val x);

  /// Appends a view node whose result has `shape`. If that cannot be done, it returns false and this object
  /// is of no more use.
  bool append(const Op& op, const Shape& shape);

  /// The extents of the evenly strided runs that make up an axis, outermost first.
  Shape runs(int axis) const;

  /// Adds the canonical nodes: Reshape, Slice, Transpose, Reshape, Broadcast, Reshape, each only if needed.
  Val emit();

 private:
  /// An axis of the grid, of which `count` positions are taken. One that `repeats` is not in the grid.
  struct Piece {
    Dim extent;
    Dim count;
    Dim start = 0;
    int64_t step = 1;
    bool repeats = false;

    bool is_whole() const { return start == 0 && step == 1 && count == extent; }
  };
  /// Indices into pieces_, or kUnit for an axis of extent 1.
  using Pieces = std::vector<int>;
  static constexpr int kUnit = -1;

  void restart(Val base);
  int add_piece(Piece piece);
  void join_neighbours(Pieces& run);
  std::optional<int> split(int outer, const Dim& inner_count);

  bool reshape(const Shape& shape);
  bool slice(const op::Slice& op);
  bool broadcast(const Shape& shape);

  Pieces grid_axes(const Pieces& slots, bool reorders);
  Val emit_slice(const Pieces& axes) const;
  Val emit_transpose(Val x, const Pieces& axes, const Pieces& slots) const;

  Val base_;
  Shape shape_;
  std::vector<Piece> pieces_;
  Pieces grid_;               ///< In the order of the base's elements.
  std::vector<Pieces> axes_;  ///< Without the pieces of which one position is taken.
};

}  // namespace castiron
