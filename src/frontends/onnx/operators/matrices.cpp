#include "frontends/lowerings/experts.h"
#include "frontends/lowerings/linear_algebra.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

Val scaled(Val x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::kF64) * factor, x.dtype());
}

Val gemm(const Call& call) {
  // From opset 29 on, A may be a vector or have batch axes.
  const Val given = call.opset() < 29 ? call.tensor(0, 2) : call[0];
  const Val a = call.flag("transA") && given.rank() > 1 ? swap_axes(given, -1, -2) : given;
  const Val b = swap_axes(call.tensor(1, 2), 0, call.flag("transB") ? 1 : 0);
  const Val y = scaled(matmul(a, b), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has(2) && beta != 0 ? y + broadcast_to(scaled(call[2], beta), y.shape()) : y;
}

Val grouped_matmul(const Call& call) {
  const Val weights = call.tensor(1, 3);
  const bool is_transposed = call.flag("transB");
  return apply_experts(call.tensor(0, 2), call.tensor(2, 2), weights.dim(0),
                       weights.dim(is_transposed ? 1 : 2), [&](const Expert& group, Val rows) {
                         const Val y = matmul(rows, swap_axes(group.own(weights), 0, is_transposed ? 1 : 0));
                         return call.has(3) ? y + group.own(call.tensor(3, 2)) : y;
                       });
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Det", [](const Call& c) { return determinant(c[0]); }},
      {"Einsum", [](const Call& c) { return einsum(c.text("equation"), c.tensors()); }},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul,
       "A loop over the groups in use. On a GPU, it waits for each one's row count."},
      {"MatMul", [](const Call& c) { return matmul(c[0], c[1]); }},
  };
}

}  // namespace castiron::onnx
