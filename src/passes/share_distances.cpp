// T5's position bias is a table's row for a function of key - query, at each of m x n pairs. There are only
// m + n - 1 distances, so the rows are looked up for those, and the pairs are a sliding window over them. A
// window is a view, so attention reads it without the pairs ever being stored.
#include <map>

#include <algorithm>
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

constexpr int kDeepest = 32;

// Makes the value of each diagonal of a matrix [m, n] that is the same along each. Diagonal d has the
// elements whose column - row is d - (m - 1).
class Diagonals {
 public:
  Diagonals(Rewriter& rewriter, const Shape& shape)
      : rewriter_(rewriter), shape_(shape), count_(max(shape[0] + shape[1] - 1, 0)) {}

  Val of(Expr x, int depth = kDeepest) {
    if (!made_.contains(x.id()))
      made_[x.id()] = depth > 0 && x.shape() == shape_ ? make(x, depth - 1) : Val();
    return made_[x.id()];
  }

 private:
  Val make(Expr x, int depth) {
    if (x.is<op::Broadcast>() && product(x[0].shape()) == 1)
      return broadcast_to(reshape(rewriter_[x[0].id()], {1}), {count_});
    if (!x.is<op::Map>()) return {};
    for (const int axis : {0, 1}) {
      if (!x.is(Fn::kSub) || x.dtype() != DType::kI64) break;
      const Val first = start_of(x[0], axis);
      const Val second = start_of(x[1], 1 - axis);
      if (!first || !second) continue;
      Builder& builder = rewriter_.builder();
      const Val distance = iota(builder, count_) - builder.dim_value(shape_[0] - 1);
      return (axis == 1 ? distance : -distance) + (first - second);
    }
    std::vector<Val> operands;
    for (int i = 0; i < count_of(x.node().inputs); ++i) {
      if (!operands.emplace_back(of(x[i], depth))) return {};
    }
    return rewriter_.builder().add(x.node().op, operands);
  }

  // If the matrix counts up by one along `axis`, and is the same along the other, its first element.
  Val start_of(Expr matrix, int axis) const {
    if (!matrix.is<op::Broadcast>() || matrix[0].shape()[1 - axis] != 1 ||
        matrix[0].shape()[axis] != shape_[axis])
      return {};
    Builder& builder = rewriter_.builder();
    Val start = builder.scalar(0, DType::kI64);
    Expr line = matrix[0];
    for (int step = 0; step < kMostSteps; ++step) {
      if (line.is<op::Iota>()) return start;
      if (line.is<op::Constant, op::DimValue>()) {
        const Shape values = line.is<op::DimValue>()
                                 ? line.as<op::DimValue>()->elements
                                 : to_shape(to_ints(line.as<op::Constant>()->weight.values()));
        const auto skips = [](const Dim& a, const Dim& b) {
          return a.range().max == INT64_MAX || a + 1 != b;
        };
        const bool counts_up = !values.empty() && std::ranges::adjacent_find(values, skips) == values.end();
        return counts_up ? start + builder.dim_value(values[0]) : Val();
      }
      if (line.is(Fn::kAdd) && product(skip_broadcasts(line[1]).shape()) == 1) {
        start = start + reshape(rewriter_[skip_broadcasts(line[1]).id()], {});
      } else if (!line.is<op::Reshape>()) {
        break;
      }
      line = line[0];
    }
    return {};
  }

  Rewriter& rewriter_;
  Shape shape_;
  Dim count_;
  std::map<ValueId, Val> made_;
};

}  // namespace

std::optional<Graph> share_distances(const Graph& graph) {
  const auto is_lookup = [&](const Node& node) {
    if (!node.is<op::Gather>() || node.inputs.size() != 2 || node.as<op::Gather>()->axis != 0) return false;
    const Expr index(graph, node.inputs[1]);
    return index.rank() == 2 && index.is<op::Map>() && graph.type(node.inputs[0]).rank() == 2;
  };
  if (std::ranges::none_of(graph.nodes, is_lookup)) return std::nullopt;
  bool has_changed = false;
  Graph result = rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!is_lookup(node)) return Val();
    const Shape& shape = graph.type(node.inputs[1]).shape;
    // An empty matrix looks nothing up, so it must not fail on an index of a diagonal.
    const bool may_be_empty = product(shape).range().min == 0;
    const Val indices =
        may_be_empty && shape[0] != shape[1] ? Val() : Diagonals(rewriter, shape).of({graph, node.inputs[1]});
    if (!indices) return Val();
    has_changed = true;
    const Val rows =
        gather(swap_axes(rewriter[node.inputs[0]], 0, 1), {indices}, 1, node.as<op::Gather>()->wraps);
    const Val windows = rewriter.builder().add(op::Window{{{1, shape[1]}}}, {rows});
    return move_axis(slice(windows, 1, shape[0] - 1, shape[0], -1), 0, 2);
  });
  return has_changed ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace castiron
