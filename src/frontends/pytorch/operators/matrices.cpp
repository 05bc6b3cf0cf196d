#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/linear_algebra.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

Val linear(const Call& call) {
  const Val w = call.value("weight");
  const Val y = matmul(call.x(), w.rank() == 2 ? swap_axes(w, 0, 1) : w);
  return call.has("bias") ? y + call.value("bias") : y;
}

// The product of two arguments, whatever they are called.
Val product_of(const Call& call, size_t first) {
  if (call.arguments().size() < first + 2) fail_invalid("it needs two matrices");
  return matmul(call.arguments()[first].tensor(call.builder(), call.dtype()),
                call.arguments()[first + 1].tensor(call.builder(), call.dtype()));
}

// With a beta of 0, not even a NaN of the first argument counts.
Val add_product(const Call& call) {
  const Val y = product_of(call, 1) * call.value("alpha", 1);
  return call.real("beta", 1) == 0 ? y : y + call.x() * call.value("beta", 1);
}

// Sums over `a_axes` of `a` paired with `b_axes` of `b`.
Val contract(Val a, Val b, const std::vector<int64_t>& a_axes, const std::vector<int64_t>& b_axes) {
  const auto as_matrix = [](Val x, const std::vector<int64_t>& summed, Shape& kept) {
    std::vector<int> order = axis_range(0, x.rank());
    for (const int64_t axis : summed) {
      std::erase(order, normalize_axis(axis, x.rank()));
      order.push_back(normalize_axis(axis, x.rank()));
    }
    const Val moved = transpose(x, order);
    const Shape own = extents(moved, 0, x.rank() - count_of(summed));
    kept = joined({kept, own});
    return reshape(moved, {product(own), product(extents(moved, count_of(own), x.rank()))});
  };
  Shape shape;
  const Val rows = as_matrix(a, a_axes, shape);
  const Val columns = as_matrix(b, b_axes, shape);
  return reshape(matmul(rows, swap_axes(columns, 0, 1)), shape);
}

Val inner(const Call& call) {
  const Val a = call.x();
  const Val b = call.value("other");
  return a.rank() == 0 || b.rank() == 0 ? a * b : contract(a, b, {-1}, {-1});
}

Val bilinear(const Call& call) {
  const Val y = einsum("...i,oij,...j->...o", {call.x(), call.value("weight"), call.value("input2")});
  return call.has("bias") ? y + call.value("bias") : y;
}

Val vector_dot(const Call& call) {
  const Val products = call.x() * call.value("y");
  const int axis = normalize_axis(call.integer("dim", -1), products.rank());
  return squeeze(reduce(Fn::kAdd, products, {axis}), axis);
}

Val cross(const Call& call) {
  const int axis = call.axis("dim", -1);
  const auto turned = [&](Val x, int steps) {
    const std::vector<Val> parts = split(x, axis, {steps, 3 - steps});
    return concat({parts[1], parts[0]}, axis);
  };
  const Val a = call.x();
  const Val b = call.value("other");
  return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1);
}

}  // namespace

Val affine(Val x, Val weight, Val bias) {
  const Val y = matmul(x, swap_axes(weight, 0, 1));
  return bias ? y + bias : y;
}

Operators matrix_operators() {
  constexpr Operator::Kind kGemm = Operator::Kind::kGemm;
  return {
      {"addmm addmv baddbmm", add_product, kGemm},
      {"bilinear", bilinear, kGemm},
      {"einsum", [](const Call& c) { return einsum(c.item("equation").text, c.values("tensors")); }, kGemm},
      {"inner", inner, kGemm},
      {"linalg_cross", cross},
      {"linalg_det det", [](const Call& c) { return determinant(c.x()); }},
      {"linalg_vecdot", vector_dot},
      {"linear", linear, kGemm},
      {"matmul linalg_matmul mm bmm mv dot vdot", [](const Call& c) { return product_of(c, 0); }, kGemm},
      {"outer ger", [](const Call& c) { return unsqueeze(c.x(), 1) * c.value("vec2"); }},
      {"tensordot",
       [](const Call& c) {
         return contract(c.x(), c.value("other"), c.integers("dims_self"), c.integers("dims_other"));
       },
       kGemm},
  };
}

}  // namespace castiron::pytorch
