#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/linear_algebra.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Val multiply(const Call& call) {
  const auto operand = [&](int input, std::string_view transposed, std::string_view adjoint) {
    const Val x = cast(call[input], call.dtype("Tout", call[input].dtype()));
    return call.flag(transposed) || call.flag(adjoint) ? swap_axes(x, -1, -2) : x;
  };
  const Val a = operand(0, "transpose_a", "adj_x");
  return matmul(a, operand(1, "transpose_b", "adj_y"));
}

// For each element of a matrix, its column less its row.
Val offsets(Builder& builder, const Dim& rows, const Dim& columns) {
  return iota(builder, columns, 1, 2) - iota(builder, rows, 0, 2);
}

void require_main_diagonal(const Call& call, int input) {
  if (input >= call.input_count()) return;
  for (const int64_t offset : call.fixed(input)) {
    if (offset != 0) fail_unsupported("only the main diagonal is supported, not k = {}", offset);
  }
}

Val with_diagonal(Val x, Val diagonal) {
  const Val column = pad_axis(diagonal, diagonal.rank() - 1, 0, x.dim(-2) - diagonal.dim(-1));
  return select(equal(offsets(x.builder(), x.dim(-2), x.dim(-1)), 0), unsqueeze(column, -1), x);
}

Val matrix_diagonal(const Call& call) {
  require_main_diagonal(call, 1);
  const Dim size = call[0].dim(-1);
  const bool extended = call.input_count() > 1;
  const auto extent = [&](int input) {
    return extended ? max(call.dim(input, "an extent", -1), size) : size;
  };
  const Shape shape = joined({extents(call[0], 0, call[0].rank() - 1), {extent(2), extent(3)}});
  return with_diagonal(broadcast_to(extended ? call.scalar(4) : scalar_like(call[0], 0), shape), call[0]);
}

Val set_diagonal(const Call& call) {
  require_main_diagonal(call, 2);
  return with_diagonal(call[0], call[1]);
}

Val diagonal_of(Val x) {
  const Val positions = iota(x.builder(), min(x.dim(-2), x.dim(-1)));
  return gather(x, {positions, positions}, -2, false);
}

Val matrix_diagonal_part(const Call& call) {
  require_main_diagonal(call, 1);
  // The main diagonal needs no padding.
  if (call.op() != "MatrixDiagPart") call.ignore_inputs(2);
  return diagonal_of(call[0]);
}

Val tensor_diagonal(const Call& call) {
  const Val values = flatten(call[0]);
  const Val zeros = full(call.builder(), {values.dim(0), values.dim(0)}, 0, values.dtype());
  return reshape(with_diagonal(zeros, values), joined({call[0].shape(), call[0].shape()}));
}

Val tensor_diagonal_part(const Call& call) {
  const Shape half = extents(call[0], 0, call[0].rank() / 2);
  return reshape(diagonal_of(reshape(call[0], {product(half), product(half)})), half);
}

Val band_part(const Call& call) {
  const Val offset = offsets(call.builder(), call[0].dim(-2), call[0].dim(-1));
  const Val below = cast(call.scalar(1), DType::kI64);
  const Val above = cast(call.scalar(2), DType::kI64);
  return select((less(below, 0) | less_equal(-offset, below)) & (less(above, 0) | less_equal(offset, above)),
                call[0], 0);
}

Val cross(const Call& call) {
  const auto turned = [&](int input, int by) {
    const Val x =
        expect_shape(call[input], joined({extents(call[0], 0, call[0].rank() - 1), {3}}), "an operand");
    return concat({slice(x, -1, by, 3 - by), slice(x, -1, 0, by)}, -1);
  };
  return turned(0, 1) * turned(1, 2) - turned(0, 2) * turned(1, 1);
}

}  // namespace

Operators matrix_operators() {
  constexpr std::string_view kMain = "Only the main diagonal.";
  return {
      {{"Cross"}, cross},
      {{"Diag"}, tensor_diagonal},
      {{"DiagPart"}, tensor_diagonal_part},
      {{"Einsum"}, [](const Call& c) { return einsum(c.text("equation"), c.tensors(0, c.input_count())); }},
      {{"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}, multiply},
      {{"MatrixBandPart"}, band_part},
      {{"MatrixDeterminant"}, [](const Call& c) { return determinant(c[0]); }},
      {{"MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"}, matrix_diagonal, kMain},
      {{"MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"}, matrix_diagonal_part, kMain},
      {{"MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"}, set_diagonal, kMain},
  };
}

}  // namespace castiron::tensorflow
