#include "passes/weight_matrices.h"

#include <map>

#include "base/dtype.h"
#include "base/tensor_ops.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"

namespace castiron {
namespace {

using Extents = std::vector<int64_t>;

struct Strided {
  int64_t offset = 0;
  Extents strides;
};

// Axes of extent 1 may come and go anywhere. Others are regrouped only in a dense tensor.
std::optional<Extents> reshaped_strides(const Extents& from, const Extents& strides, const Extents& to) {
  const Extents dense = dense_strides(from);
  Extents result(to.size());
  bool is_dense = true;
  bool keeps_axes = true;
  size_t next = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    while (next < to.size() && to[next] == 1) ++next;
    is_dense = is_dense && strides[axis] == dense[axis];
    keeps_axes = keeps_axes && next < to.size() && to[next] == from[axis];
    if (keeps_axes) result[next++] = strides[axis];
  }
  if (keeps_axes) return result;
  return is_dense ? std::optional(dense_strides(to)) : std::nullopt;
}

// `x` is_literal().
std::optional<Strided> strided(Expr x) {
  const Extents shape = static_shape(x.shape()).value();
  if (x.is<op::Constant>()) return Strided{0, dense_strides(shape)};
  const std::optional<Strided> inner = strided(x[0]);
  if (!inner) return std::nullopt;
  Strided outer{inner->offset};
  if (const auto* transpose = x.as<op::Transpose>()) {
    for (const int axis : transpose->permutation) outer.strides.push_back(inner->strides[axis]);
  } else if (const auto* slice = x.as<op::Slice>()) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      outer.offset += slice->starts[axis].value() * inner->strides[axis];
      outer.strides.push_back(slice->steps[axis] * inner->strides[axis]);
    }
  } else if (const auto strides =
                 reshaped_strides(static_shape(x[0].shape()).value(), inner->strides, shape)) {
    outer.strides = *strides;
  } else {
    return std::nullopt;
  }
  return outer;
}

}  // namespace

const BlockMatrix* WeightMatrix::blocks() const {
  const bool is_whole =
      weight->shape() == Extents{columns, size_k} && k_stride == 1 && column_stride == size_k;
  return is_whole && weight->blocks() ? &*weight->blocks() : nullptr;
}

std::optional<WeightMatrix> weight_matrix_of(const Graph& graph, const Node& node) {
  const auto* gather = node.as<op::Gather>();
  if (gather != nullptr ? gather->axis != 0 || node.inputs.size() != 2 : !node.is<op::MatMul>())
    return std::nullopt;
  const Expr operand(graph, node.inputs[gather != nullptr ? 0 : 1]);
  const Expr matrix = skip_broadcasts(operand);
  const int rank = operand.rank();
  if (rank < 2 || (gather != nullptr && rank != 2) || register_type(operand.dtype()) != DType::kF32 ||
      is_8_bit(operand.dtype()) || !is_literal(matrix) ||
      product(matrix.shape()) != operand.shape()[rank - 2] * operand.shape()[rank - 1] ||
      matrix.shape().back() != operand.shape().back() ||
      matrix.shape()[rank - 2] != operand.shape()[rank - 2])
    return std::nullopt;
  const std::optional<Strided> view = strided(matrix);
  if (!view) return std::nullopt;
  const int k = gather != nullptr ? 1 : rank - 2;
  const int column = gather != nullptr ? 0 : rank - 1;
  return WeightMatrix{&weight_of(matrix), matrix.shape()[k].value(), matrix.shape()[column].value(),
                      view->offset,       view->strides[k],          view->strides[column]};
}

std::optional<Graph> with_block_matrices(
    const Graph& graph, const std::function<std::optional<BlockMatrix>(const WeightMatrix&)>& pack) {
  std::map<WeightMatrix, std::optional<BlockMatrix>> packed;
  for (const Node& node : graph.nodes) {
    const std::optional<WeightMatrix> matrix = weight_matrix_of(graph, node);
    if (matrix && !packed.contains(*matrix)) packed[*matrix] = pack(*matrix);
  }
  std::erase_if(packed, [](const auto& entry) { return !entry.second; });
  if (packed.empty()) return std::nullopt;
  std::map<WeightMatrix, Val> constants;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<WeightMatrix> matrix = weight_matrix_of(graph, node);
    if (!matrix || !packed.contains(*matrix)) return Val();
    Val& rows = constants[*matrix];
    const Weight& own = *matrix->weight;
    if (!rows) rows = rewriter.builder().constant(Weight(*packed.at(*matrix), own.dtype(), own.name()));
    if (node.is<op::Gather>()) return rewriter.builder().add(node.op, {rows, rewriter[node.inputs[1]]});
    const Shape& whole = graph.type(node.inputs[1]).shape;
    Shape shape(whole.size() - 2, 1);
    shape.insert(shape.end(), whole.end() - 2, whole.end());
    const Val weights = broadcast_unchecked(reshape_unchecked(swap_axes(rows, 0, 1), shape), whole);
    return rewriter.builder().add(node.op, {rewriter[node.inputs[0]], weights});
  });
}

}  // namespace castiron
