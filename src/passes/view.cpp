#include "passes/view.h"

#include "base/numeric.h"

namespace castiron {
namespace {

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a == 0) return 0;
  // Polynomial division is slow to fail.
  if (b.is_constant() ? !surely_multiple(a, b.value()) : a.is_constant()) return std::nullopt;
  Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(std::move(quotient)) : std::nullopt;
}

int position_of(const std::vector<int>& items, int item) {
  return static_cast<int>(std::ranges::find(items, item) - items.begin());
}

}  // namespace

AxisView::AxisView(Val x) {
  std::vector<Val> chain{x};
  while (count_of(chain) <= kMostSteps && chain.back().node().is_view())
    chain.push_back(chain.back().operand(0));
  restart(chain.back());
  for (int i = count_of(chain) - 2; i >= 0; --i) {
    const Expr next = chain[i];
    if (append(next.node().op, next.shape())) continue;
    restart(chain[i + 1]);
    if (!append(next.node().op, next.shape())) restart(chain[i]);
  }
}

void AxisView::restart(Val base) {
  base_ = base;
  shape_ = base.shape();
  pieces_.clear();
  grid_.clear();
  axes_.assign(shape_.size(), {});
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) continue;
    grid_.push_back(add_piece({shape_[axis], shape_[axis]}));
    axes_[axis] = {grid_.back()};
  }
}

int AxisView::add_piece(Piece piece) {
  pieces_.push_back(std::move(piece));
  return count_of(pieces_) - 1;
}

bool AxisView::append(const Op& op, const Shape& shape) {
  if (contains(shape, 0) || contains(shape_, 0)) return false;
  const bool composes = std::visit(Overloaded{
                                       [&](const op::Reshape&) { return reshape(shape); },
                                       [&](const op::Slice& each) { return slice(each); },
                                       [&](const op::Broadcast&) { return broadcast(shape); },
                                       [&](const op::Transpose& each) {
                                         std::vector<Pieces> moved;
                                         for (const int axis : each.permutation) moved.push_back(axes_[axis]);
                                         axes_ = std::move(moved);
                                         return true;
                                       },
                                       [](const auto&) { return false; },
                                   },
                                   op);
  shape_ = shape;
  return composes;
}

Shape AxisView::runs(int axis) const {
  Shape counts;
  for (const int id : axes_[axis]) counts.push_back(pieces_[id].count);
  return counts;
}

void AxisView::join_neighbours(Pieces& run) {
  for (int i = count_of(run) - 1; i > 0; --i) {
    Piece& outer = pieces_[run[i - 1]];
    const Piece& inner = pieces_[run[i]];
    const bool continues = !outer.repeats && !inner.repeats && outer.step == 1 && inner.is_whole() &&
                           position_of(grid_, run[i - 1]) + 1 == position_of(grid_, run[i]);
    if (!continues && !(outer.repeats && inner.repeats)) continue;
    outer.extent = outer.extent * inner.count;
    outer.start = outer.start * inner.count;
    outer.count = outer.count * inner.count;
    std::erase(grid_, run[i]);
    run.erase(run.begin() + i);
  }
}

// Cuts a whole piece of `inner_count` off the inside of `outer`.
std::optional<int> AxisView::split(int outer, const Dim& inner_count) {
  const Piece whole = pieces_[outer];
  const auto count = exact_quotient(whole.count, inner_count);
  const auto extent = exact_quotient(whole.extent, inner_count);
  const auto start = exact_quotient(whole.start, inner_count);
  if (!count || !extent || !start || whole.step != 1) return std::nullopt;
  pieces_[outer] = {*extent, *count, *start, 1, whole.repeats};
  const int inner = add_piece({inner_count, inner_count, 0, 1, whole.repeats});
  if (!whole.repeats) grid_.insert(grid_.begin() + position_of(grid_, outer) + 1, inner);
  return inner;
}

bool AxisView::reshape(const Shape& shape) {
  Pieces rest;
  for (const Pieces& axis : axes_) rest.insert(rest.end(), axis.begin(), axis.end());
  join_neighbours(rest);
  axes_.assign(shape.size(), {});
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    for (Dim needed = shape[axis]; needed != 1;) {
      if (rest.empty()) return false;
      std::optional<int> taken = rest.back();
      if (const auto more = exact_quotient(needed, pieces_[*taken].count)) {
        rest.pop_back();
        needed = *more;
      } else {
        taken = split(*taken, needed);
        needed = 1;
      }
      if (!taken) return false;
      axes_[axis].insert(axes_[axis].begin(), *taken);
    }
  }
  return rest.empty();
}

bool AxisView::slice(const op::Slice& op) {
  for (int axis = 0; axis < count_of(shape_); ++axis) {
    if (op.starts[axis] == 0 && op.steps[axis] == 1 && op.shape[axis] == shape_[axis]) continue;
    Pieces& run = axes_[axis];
    if (run.empty() || (run.size() > 1 && op.steps[axis] != 1)) return false;
    const Shape counts = runs(axis);
    const Dim inner = product(std::span(counts).subspan(1));
    const auto start = exact_quotient(op.starts[axis], inner);
    const auto count = exact_quotient(op.shape[axis], inner);
    if (!start || !count) return false;
    Piece& piece = pieces_[run[0]];
    const int64_t step = *count == 1 ? 1 : piece.step * op.steps[axis];
    piece = piece.repeats ? Piece{*count, *count, 0, 1, true}
                          : Piece{piece.extent, *count, piece.start + *start * piece.step, step};
    if (*count == 1) run.erase(run.begin());
  }
  return true;
}

bool AxisView::broadcast(const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == shape_[axis]) continue;
    // Otherwise only the run knows whether the axis is stretched.
    if (!std::ranges::all_of(axes_[axis], [&](int id) { return pieces_[id].repeats; })) return false;
    axes_[axis].clear();
    if (shape[axis] != 1) axes_[axis].push_back(add_piece({shape[axis], shape[axis], 0, 1, true}));
  }
  return true;
}

// The axes to slice and transpose: the base's own if they will do, else as many as `slots`.
AxisView::Pieces AxisView::grid_axes(const Pieces& slots, bool reorders) {
  Pieces own;
  size_t matched = 0;
  for (const Dim& extent : base_.shape()) {
    const bool matches = matched < grid_.size() && pieces_[grid_[matched]].extent == extent;
    if (matches || extent == 1) own.push_back(matches ? grid_[matched++] : kUnit);
  }
  if (matched == grid_.size() && count_of(own) == base_.rank()) return own;

  for (int i = count_of(grid_) - 2; i >= 0; --i) {
    const Piece& outer = pieces_[grid_[i]];
    Piece& inner = pieces_[grid_[i + 1]];
    if (outer.count != 1) continue;
    inner.start = outer.start * inner.extent + inner.start;
    inner.extent = outer.extent * inner.extent;
    grid_.erase(grid_.begin() + i);
  }
  if (!reorders && contains(slots, grid_.back())) return slots;
  Pieces axes = grid_;
  if (slots.size() > axes.size()) axes.insert(axes.begin(), slots.size() - axes.size(), kUnit);
  return axes;
}

Val AxisView::emit_slice(const Pieces& axes) const {
  Shape extents;
  op::Slice op;
  bool cuts = false;
  for (const int id : axes) {
    const Piece piece = id == kUnit ? Piece{1, 1} : pieces_[id];
    extents.push_back(piece.extent);
    op.starts.push_back(piece.start);
    op.steps.push_back(piece.step);
    op.shape.push_back(piece.count);
    cuts = cuts || !piece.is_whole();
  }
  const Val grid = reshape_unchecked(base_, extents);
  return cuts ? grid.builder().add(std::move(op), {grid}) : grid;
}

Val AxisView::emit_transpose(Val x, const Pieces& axes, const Pieces& slots) const {
  std::vector<int> spare;
  for (int axis = count_of(axes) - 1; axis >= 0; --axis) {
    if (axes[axis] == kUnit || pieces_[axes[axis]].count == 1) spare.push_back(axis);
  }
  std::vector<int> permutation;
  for (const int id : slots) {
    if (id != kUnit) {
      permutation.push_back(position_of(axes, id));
    } else if (!spare.empty()) {
      permutation.push_back(spare.back());
      spare.pop_back();
    }
  }
  permutation.insert(permutation.begin(), spare.rbegin(), spare.rend());
  return x.builder().add(op::Transpose{std::move(permutation)}, {x});
}

Val AxisView::emit() {
  Pieces slots;
  Shape narrow;
  Shape wide;
  std::vector<int> order;
  for (const Pieces& axis : axes_) {
    for (const int id : axis.empty() ? Pieces{kUnit} : axis) {
      const bool is_read = id != kUnit && !pieces_[id].repeats;
      slots.push_back(is_read ? id : kUnit);
      wide.push_back(id == kUnit ? 1 : pieces_[id].count);
      narrow.push_back(is_read ? wide.back() : 1);
      if (is_read) order.push_back(position_of(grid_, id));
    }
  }
  const bool reorders = !std::ranges::is_sorted(order);
  Val x = base_;
  if (reorders || !std::ranges::all_of(grid_, [&](int id) { return pieces_[id].is_whole(); })) {
    const Pieces axes = grid_axes(slots, reorders);
    x = emit_slice(axes);
    if (reorders) x = emit_transpose(x, axes, slots);
  }
  if (narrow != wide) x = broadcast_unchecked(reshape_unchecked(x, narrow), wide);
  return reshape_unchecked(x, shape_);
}

}  // namespace castiron
