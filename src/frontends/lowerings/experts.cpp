#include "frontends/lowerings/experts.h"

#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {

Val Expert::own(Val all) const { return all ? take(body.capture(all), 0, number) : Val(); }

Val apply_experts(Val x, Val chosen, const Dim& experts, const Dim& width,
                  const std::function<Val(const Expert&, Val rows)>& layer) {
  Builder& builder = x.builder();
  const Dim choices = chosen.dim(1);
  const Val wanted =
      flatten(expect_shape(cast(chosen, DType::kI64), {x.dim(0), choices}, "the chosen experts"));
  const Dim total = wanted.dim(0);
  // Sorted by expert, each one's rows are a run.
  const Val order = top_k(wanted, 0, total, false).second;
  const Val counts = scatter(full(builder, {experts}, 0, DType::kI64), full(builder, {total}, 1, DType::kI64),
                             {wanted}, 0, Fn::kAdd);
  const Val starts = scan(Fn::kAdd, counts, 0) - counts;
  const Val used = true_positions(less(0, counts));
  const Val runs = stack({used, gather(starts, {used}, 0, false), gather(counts, {used}, 0, false)}, 1);

  LoopBuilder loop(builder, builder.dim_value(used.dim(0)), {});
  Nested& body = loop.body();
  const Val results = loop.carry(full(builder, {total, width}, 0, x.dtype()));
  const Shape run =
      body.builder().read_dims(gather(body.capture(runs), {body.iteration()}, 0, false),
                               {.name = "the rows of an expert", .opt = ceil_div(total, experts).opt()});
  const Val places = slice(body.capture(order), 0, run[1], run[2]);
  const Val rows = gather(body.capture(x), {places / body.builder().dim_value(choices)}, 0, false);
  const Val next = scatter(results, layer({body, run[0]}, rows), {places}, 0);
  return reshape(loop.finish({}, {next}, {}).carried[0], {x.dim(0), choices, width});
}

}  // namespace castiron
