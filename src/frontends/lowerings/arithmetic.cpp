#include "frontends/lowerings/arithmetic.h"

#include <cmath>

#include "frontends/lowerings/shapes.h"

namespace castiron {

Val floor_mod(Val a, Val b) {
  if (is_unsigned(a.dtype())) return map(Fn::kRem, a, b);
  const Val remainder = map(Fn::kRem, a, b);
  if (remainder.node().is<op::DimValue>()) {
    // One atom, where the selection below would fold to a long polynomial.
    Builder& builder = a.builder();
    const Shape shape = remainder.shape();
    Shape dims = builder.known_dims(broadcast_to(a, shape)).value();
    const Shape divisors = builder.known_dims(broadcast_to(b, shape)).value();
    for (size_t i = 0; i < dims.size(); ++i) dims[i] = floor_mod(dims[i], divisors[i]);
    return reshape(builder.dim_values(dims, a.dtype()), shape);
  }
  return select(~equal(remainder, 0) & (less(remainder, 0) ^ less(b, 0)), remainder + b, remainder);
}

Val power(Val base, Val exponent) {
  DType dtype = base.dtype();
  if (exponent.dtype() != dtype && (is_float(dtype) || is_float(exponent.dtype())))
    dtype = is_float(dtype) ? register_type(dtype) : DType::kF64;
  return cast(map(Fn::kPow, cast(base, dtype), cast(exponent, dtype)), base.dtype());
}

Val softplus(Val x) { return maximum(x, 0) + map(Fn::kLog1p, map(Fn::kExp, -map(Fn::kAbs, x))); }

Val leaky_relu(Val x, Val slope) { return select(less(x, 0), x * slope, x); }

Val elu(Val x, double alpha) { return select(less(x, 0), map(Fn::kExpm1, x) * alpha, x); }

Val hard_sigmoid(Val x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Val log_softmax(Val x, const std::vector<int>& axes) {
  const Val wide = widened(x);
  const Val shifted = wide - reduce(Fn::kMax, wide, axes);
  // The maximum's term of the sum is 1. Kept apart, it cannot round away the others, which are all that the
  // log of a near-certain class consists of.
  const Val is_largest = equal(shifted, 0);
  const Val smaller = reduce(Fn::kAdd, select(is_largest, 0, map(Fn::kExp, shifted)), axes);
  const Val ties = reduce(Fn::kAdd, cast(is_largest, wide.dtype()), axes) - 1;
  return cast(shifted - map(Fn::kLog1p, smaller + ties), x.dtype());
}

Val log_sum_exp(Val x, const std::vector<int>& axes) {
  const Val wide = widened(x);
  const Val most = reduce(Fn::kMax, wide, axes);
  const Val shift = select(less(map(Fn::kAbs, most), INFINITY), most, 0);
  return cast(map(Fn::kLog, reduce(Fn::kAdd, map(Fn::kExp, wide - shift), axes)) + shift, x.dtype());
}

Val lp_norm(Val x, const std::vector<int>& axes, int64_t p) {
  if (p == 1) return reduce(Fn::kAdd, map(Fn::kAbs, x), axes);
  const Val wide = is_float(x.dtype()) ? widened(x) : cast(x, DType::kF64);
  if (p == 2) return cast(map(Fn::kSqrt, reduce(Fn::kAdd, wide * wide, axes)), x.dtype());
  const auto exponent = static_cast<double>(p);
  const Val sum = reduce(Fn::kAdd, power(map(Fn::kAbs, wide), scalar_like(wide, exponent)), axes);
  return cast(power(sum, scalar_like(sum, 1 / exponent)), x.dtype());
}

Val arg_extreme(Fn fn, Val x, int axis, bool last) {
  Builder& builder = x.builder();
  Val hit = equal(x, reduce(fn, x, {axis}));
  if (is_float(x.dtype())) hit = hit | map(Fn::kIsNan, x);
  const Val positions = iota(builder, x.dim(axis), axis, x.rank());
  // The other positions give way to the far end, so the result is in range whatever the values.
  const Val far_end = builder.dim_value(last ? Dim(0) : x.dim(axis) - 1);
  return reduce(last ? Fn::kMax : Fn::kMin, select(hit, positions, far_end), {axis});
}

Val running_total(Fn fn, Val x, int axis, bool exclusive, bool backwards) {
  if (backwards) return reverse(running_total(fn, reverse(x, axis), axis, exclusive, false), axis);
  if (exclusive) x = pad_axis(x, axis, 1, -1, x.builder().constant(identity_of(fn, x.dtype())));
  return scan(fn, x, axis);
}

}  // namespace castiron
