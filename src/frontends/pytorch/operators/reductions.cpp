#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

Val kept(const Call& call, Val reduced) {
  return call.flag("keepdim") ? reduced : drop_axes(reduced, call.axes());
}

template <Fn kFn>
Val reduction(const Call& call) {
  return kept(call, reduce(kFn, call.x(), call.axes()));
}

template <Fn kFn>
Val truth(const Call& call) {
  // Unlike others, these take an empty list for no axes.
  if (call.item("dim").kind == Item::Kind::kList && call.dims("dim").empty()) {
    call.flag("keepdim");
    return cast(call.self(), DType::kBool);
  }
  return kept(call, reduce(kFn, cast(call.self(), DType::kBool), call.axes()));
}

template <Fn kFn>
Val position_of(const Call& call) {
  const Val x = call.self();
  if (call.has("dim") && x.rank() > 0) return kept(call, arg_extreme(kFn, x, call.axis()));
  return kept(call, reshape(arg_extreme(kFn, flatten(x), 0), Shape(x.rank(), 1)));
}

template <Fn kFn>
Item extreme(const Call& call) {
  if (call.has("other")) return map(kFn, call.x(), call.value("other"));
  if (!call.has("dim")) return reduction<kFn>(call);
  return std::vector{reduction<kFn>(call), position_of<kFn>(call)};
}

template <bool kTakesRoot>
Item spread_and_mean(const Call& call) {
  const Val x = call.x();
  const std::vector<int> axes = call.axes();
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  const double correction = call.real("correction", call.flag("unbiased", true) ? 1 : 0);
  const Val average = mean(x, axes);
  const Val centered = x - average;
  const Val squares = centered * centered;
  const Val variance = correction == 0
                           ? mean(squares, axes)
                           : reduce(Fn::kAdd, squares, axes) / maximum(dim_like(x, count) - correction, 0);
  return std::vector{kept(call, kTakesRoot ? map(Fn::kSqrt, variance) : variance), kept(call, average)};
}

Val vector_norm(Val x, const std::vector<int>& axes, double order) {
  if (order == 1 || order == 2) return lp_norm(x, axes, static_cast<int64_t>(order));
  if (order == 0) return reduce(Fn::kAdd, cast(~equal(x, 0), x.dtype()), axes);
  if (std::isinf(order)) return reduce(order > 0 ? Fn::kMax : Fn::kMin, map(Fn::kAbs, x), axes);
  return power(reduce(Fn::kAdd, power(map(Fn::kAbs, x), scalar_like(x, order)), axes),
               scalar_like(x, 1 / order));
}

Val import_norm(const Call& call) {
  return kept(call, vector_norm(call.x(), call.axes(), call.real("ord", call.real("p", 2))));
}

Val vector_or_matrix_norm(const Call& call) {
  const bool is_plain = !call.has("ord") || call.item("ord").text == "fro";
  if (!is_plain && call.axes().size() != 1)
    fail_unsupported("of a matrix's norms, only Frobenius's is supported");
  return kept(call, vector_norm(call.x(), call.axes(), is_plain ? 2 : call.real("ord")));
}

Val cosine_similarity(const Call& call) {
  const Shape shape = broadcast_shapes(call.builder(), call.x().shape(), call["x2"].shape());
  const int axis = normalize_axis(call.integer("dim", 1), count_of(shape));
  const auto unit = [&](Val x) {
    x = broadcast_to(x, shape);
    return x / maximum(lp_norm(x, {axis}, 2), call.real("eps", 1e-8));
  };
  return squeeze(reduce(Fn::kAdd, unit(call.x()) * unit(call.value("x2")), {axis}), axis);
}

Val distances(const Call& call) {
  const Val differences = unsqueeze(call.x(), -2) - unsqueeze(call.value("x2"), -3);
  return squeeze(vector_norm(differences, {differences.rank() - 1}, call.real("p", 2)), -1);
}

template <Fn kFn>
Val cumulative(const Call& call) {
  const std::vector<int> axes = call.axes();
  return axes.empty() ? call.x() : scan(kFn, call.x(), axes[0]);
}

// Of equal values, the last counts.
template <Fn kFn>
Item running_extreme(const Call& call) {
  const Val x = call.x();
  const Val values = scan(kFn, x, call.axis());
  const Val positions = iota(call.builder(), x.dim(call.axis()), call.axis(), x.rank());
  return std::vector{values,
                     scan(Fn::kMax, select(equal(x, values) | ~equal(x, x), positions, 0), call.axis())};
}

Val differences(const Call& call) {
  const int axis = call.axis("dim", -1);
  std::vector<Val> parts{call.optional("prepend"), call.x(), call.optional("append")};
  std::erase(parts, Val());
  Val x = concat(parts, axis);
  for (int64_t round = call.integer("n", 1); round > 0 && x.dim(axis) != 0; --round) {
    const Dim count = max(x.dim(axis) - 1, 0);
    const Val later = slice(x, axis, x.dim(axis) - count, count);
    const Val earlier = slice(x, axis, 0, count);
    x = x.dtype() == DType::kBool ? later ^ earlier : later - earlier;
  }
  return x;
}

std::vector<Val> sorted(const Call& call, const std::optional<Dim>& count, bool descending) {
  const Val x = call.self().dtype() == DType::kBool ? cast(call.self(), DType::kI32) : call.self();
  const int axis = call.axis("dim", -1);
  const auto [values, positions] = top_k(x, axis, count.value_or(x.dim(axis)), descending);
  return {values, positions};
}

// How many of a row's boundaries lie before each value.
Val insertion_places(const Call& call, Val boundaries, Val values) {
  const bool is_right = call.flag("right") || call.choice("side", {"left", "right"}) == 1;
  const DType dtype = is_float(boundaries.dtype()) || is_float(values.dtype()) ? DType::kF64 : DType::kI64;
  const Val x = unsqueeze(cast(values, dtype), values.rank());
  const Val row = cast(boundaries.rank() > 1 ? unsqueeze(boundaries, -2) : boundaries, dtype);
  const Val is_before = is_right ? ~less(x, row) : ~less_equal(x, row);
  return squeeze(reduce(Fn::kAdd, cast(is_before, DType::kI64), {is_before.rank() - 1}), -1);
}

}  // namespace

Operators reduction_operators() {
  return {
      {"all", truth<Fn::kMin>},
      {"amax", reduction<Fn::kMax>},
      {"amin", reduction<Fn::kMin>},
      {"aminmax", [](const Call& c) { return std::vector{reduction<Fn::kMin>(c), reduction<Fn::kMax>(c)}; }},
      {"any", truth<Fn::kMax>},
      {"argmax", position_of<Fn::kMax>},
      {"argmin", position_of<Fn::kMin>},
      {"argsort", [](const Call& c) { return sorted(c, {}, c.flag("descending"))[1]; }},
      {"bucketize", [](const Call& c) { return insertion_places(c, c["boundaries"], c.self()); }},
      {"cdist _cdist_forward", distances},
      {"cosine_similarity", cosine_similarity},
      {"count_nonzero",
       [](const Call& c) {
         return kept(c, reduce(Fn::kAdd, cast(cast(c.self(), DType::kBool), DType::kI64), c.axes()));
       }},
      {"cummax", running_extreme<Fn::kMax>},
      {"cummin", running_extreme<Fn::kMin>},
      {"cumprod", cumulative<Fn::kMul>},
      {"cumsum", cumulative<Fn::kAdd>},
      {"diff", differences},
      {"linalg_norm", vector_or_matrix_norm, Operator::Kind::kPlain,
       "Of a matrix's norms, only Frobenius's."},
      {"linalg_vector_norm norm frobenius_norm", import_norm},
      {"logsumexp special_logsumexp", [](const Call& c) { return kept(c, log_sum_exp(c.x(), c.axes())); }},
      {"max", extreme<Fn::kMax>},
      {"mean", [](const Call& c) { return kept(c, mean(c.x(), c.axes())); }},
      {"min", extreme<Fn::kMin>},
      {"nansum",
       [](const Call& c) {
         return kept(c, reduce(Fn::kAdd, select(equal(c.x(), c.x()), c.x(), 0), c.axes()));
       }},
      {"prod", reduction<Fn::kMul>},
      {"searchsorted", [](const Call& c) { return insertion_places(c, c.self(), c["self"]); }},
      {"sort", [](const Call& c) { return sorted(c, {}, c.flag("descending")); }},
      {"std std_mean", spread_and_mean<true>},
      {"sum", reduction<Fn::kAdd>},
      {"topk", [](const Call& c) { return sorted(c, c.dim("k"), c.flag("largest", true)); },
       Operator::Kind::kPlain, "Always sorted. Of equal values the earlier comes first."},
      {"var var_mean", spread_and_mean<false>},
  };
}

}  // namespace castiron::pytorch
