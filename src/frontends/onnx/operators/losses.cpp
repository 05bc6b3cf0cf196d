#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

Val negative_log_likelihood(const Call& call, Val log_odds) {
  Builder& builder = call.builder();
  const Val given = cast(call[1], DType::kI64);
  const Val ignored = call.has("ignore_index") ? equal(given, builder.dim_value(call.integer("ignore_index")))
                                               : full(builder, given.shape(), 0, DType::kBool);
  const Val labels = select(ignored, 0, given);
  const Val picked = widened(squeeze(gather_elements(log_odds, unsqueeze(labels, 1), 1), 1));
  const Val weights =
      select(ignored, 0, call.has(2) ? widened(gather(call[2], {labels}, 0)) : scalar_like(picked, 1));
  Val loss = select(ignored, 0, -picked * weights);
  const auto total = [](Val x) { return squeeze(reduce(Fn::kAdd, flatten(x), {0}), 0); };
  const int reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction != 2) loss = reduction == 0 ? total(loss) / total(weights) : total(loss);
  return cast(loss, log_odds.dtype());
}

Items softmax_cross_entropy(const Call& call) {
  const Val log_odds = log_softmax(call[0], {normalize_axis(1, call[0].rank())});
  return {negative_log_likelihood(call, log_odds), log_odds};
}

}  // namespace

Operators loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", [](const Call& c) { return negative_log_likelihood(c, c[0]); }},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
  };
}

}  // namespace castiron::onnx
