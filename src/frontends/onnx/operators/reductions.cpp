#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

using Axes = std::vector<int>;

Val reduction(const Call& call, Val (*compute)(Val, const Axes&)) {
  const Val x = call[0];
  Axes axes = normalize_axes(call.fixed("axes", 1).value_or(std::vector<int64_t>()), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  const Val result = compute(x, axes);
  return call.flag("keepdims", true) ? result : drop_axes(result, axes);
}

template <Val (*kCompute)(Val, const Axes&)>
Val reduce_with(const Call& call) {
  return reduction(call, kCompute);
}

template <Fn kFn>
Val combine(Val x, const Axes& axes) {
  return reduce(kFn, x, axes);
}

template <int kP>
Val norm(Val x, const Axes& axes) {
  return lp_norm(x, axes, kP);
}

Val sum_of_squares(Val x, const Axes& axes) { return reduce(Fn::kAdd, x * x, axes); }

Val log_sum(Val x, const Axes& axes) {
  return cast(map(Fn::kLog, reduce(Fn::kAdd, widened(x), axes)), x.dtype());
}

Val arg_reduction(const Call& call, Fn fn) {
  const int axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  const Val positions = arg_extreme(fn, call[0], axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? positions : squeeze(positions, axis);
}

template <Fn kFn>
Val cumulative(const Call& call) {
  const std::vector<int64_t> axis = call.fixed("axes", 1).value_or(std::vector<int64_t>());
  if (axis.size() != 1) fail_invalid("it needs one axis, not {}", axis.size());
  return running_total(kFn, call[0], normalize_axis(axis[0], call[0].rank()), call.flag("exclusive"),
                       call.flag("reverse"));
}

// Each round joins a prefix with the one that ends twice as far back as in the round before. One shift for a
// whole row would make its early prefixes underflow.
Val log_cumulative_sum_exp(const Call& call) {
  const int axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  const Dim length = call[0].dim(axis);
  Dim rounds = 0;
  for (int64_t reach = 1; reach < std::min(length.range().max, kUnbounded); reach *= 2)
    rounds = rounds + is_less(reach, length);
  LoopBuilder loop(call.builder(), call.builder().dim_value(rounds), {});
  const Val sums = loop.carry(widened(call[0]));
  const Val round = loop.body().iteration();
  const Val earlier = iota(sums.builder(), length) - map(Fn::kShiftLeft, scalar_like(round, 1), round);
  const Val others = select(along(less(earlier, 0), axis, sums.rank()), -INFINITY,
                            gather(sums, {maximum(earlier, 0)}, axis, false));
  const Val most = maximum(sums, others);
  const Val joined =
      select(less(map(Fn::kAbs, most), INFINITY), most + softplus(-map(Fn::kAbs, sums - others)), most);
  return cast(loop.finish({}, {joined}, {}).carried[0], call[0].dtype());
}

Items import_top_k(const Call& call) {
  const Dim k = call.has("k") ? call.integer("k") : call.dim(1, "k");
  const auto [values, indices] = top_k(call[0], call.integer("axis", -1), k, call.flag("largest", true));
  return {values, indices};
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", [](const Call& c) { return arg_reduction(c, Fn::kMax); }},
      {"ArgMin", [](const Call& c) { return arg_reduction(c, Fn::kMin); }},
      {"CumProd", cumulative<Fn::kMul>},
      {"CumSum", cumulative<Fn::kAdd>},
      {"LogCumSumExp", log_cumulative_sum_exp},
      {"ReduceL1", reduce_with<norm<1>>},
      {"ReduceL2", reduce_with<norm<2>>},
      {"ReduceLogSum", reduce_with<log_sum>},
      {"ReduceLogSumExp", reduce_with<log_sum_exp>},
      {"ReduceMax", reduce_with<combine<Fn::kMax>>},
      {"ReduceMean", reduce_with<mean>},
      {"ReduceMin", reduce_with<combine<Fn::kMin>>},
      {"ReduceProd", reduce_with<combine<Fn::kMul>>},
      {"ReduceSum", reduce_with<combine<Fn::kAdd>>},
      {"ReduceSumSquare", reduce_with<sum_of_squares>},
      {"TopK", import_top_k, "Always sorted. Of equal values the earlier comes first."},
  };
}

}  // namespace castiron::onnx
