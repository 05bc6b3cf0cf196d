// Elementwise formulas and reductions that several formats share.
#pragma once

#include "ir/math.h"

namespace castiron {

inline Val clamp(Val x, double least, double most) { return minimum(maximum(x, least), most); }
inline Val select(Val condition, Val a, double b) { return select(condition, a, scalar_like(a, b)); }
inline Val select(Val condition, double a, Val b) { return select(condition, scalar_like(b, a), b); }
/// A dim as a rank-0 tensor of the type of `x`.
inline Val dim_like(Val x, const Dim& dim) { return x.builder().dim_value(dim, x.dtype()); }
/// `x` in float32, if it is not already float32 or float64.
inline Val widened(Val x) { return x.dtype() == DType::kF64 ? x : cast(x, DType::kF32); }

/// The remainder with the sign of the divisor.
Val floor_mod(Val a, Val b);
/// The exponent may be of another type. The result has the base's.
Val power(Val base, Val exponent);

Val softplus(Val x);
Val leaky_relu(Val x, Val slope);
Val elu(Val x, double alpha);
Val hard_sigmoid(Val x, double alpha, double beta);

// Reductions keep their axes, with extent 1.

Val log_softmax(Val x, const std::vector<int>& axes);
Val log_sum_exp(Val x, const std::vector<int>& axes);
Val lp_norm(Val x, const std::vector<int>& axes, int64_t p);
/// The int64 position of the first or last element that `fn` (kMin or kMax) picks. A NaN wins.
Val arg_extreme(Fn fn, Val x, int axis, bool last = false);
Val running_total(Fn fn, Val x, int axis, bool exclusive, bool backwards);

}  // namespace castiron
