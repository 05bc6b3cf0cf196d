#include "frontends/onnx/ml/scores.h"

#include <numbers>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron::onnx {
namespace {

// Winitzki's approximation of the inverse error function, which ONNX's reference uses too.
Val probit(Val p) {
  constexpr double kShape = 0.147;
  const Val x = 2 * p - 1;
  const Val log = map(Fn::kLog, (1 - x) * (1 + x));
  const Val middle = 2 / (std::numbers::pi * kShape) + log / 2;
  return std::numbers::sqrt2 * map(Fn::kSign, x) *
         map(Fn::kSqrt, map(Fn::kSqrt, middle * middle - log / kShape) - middle);
}

// A score of 0 stays 0.
Val softmax_of_nonzero(Val scores) {
  const Val powers = map(Fn::kExp, scores - reduce(Fn::kMax, scores, {1}));
  const Val kept = select(less(1e-7, map(Fn::kAbs, scores)), powers, 0);
  return kept / reduce(Fn::kAdd, kept, {1});
}

}  // namespace

Val read_rows(const Call& call) {
  return widened(call[0].rank() == 1 ? unsqueeze(call[0], 0) : call.tensor(0, 2));
}

PostTransform read_post_transform(const Call& call) {
  return static_cast<PostTransform>(
      call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Val transformed(Val scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::kSoftmax: return softmax(scores, {1});
    case PostTransform::kLogistic: return map(Fn::kSigmoid, scores);
    case PostTransform::kSoftmaxZero: return softmax_of_nonzero(scores);
    case PostTransform::kProbit: return probit(scores);
    default: return scores;
  }
}

Classes::Classes(const Call& call, std::string_view integers)
    : count_(std::ssize(call.texts("classlabels_strings"))) {
  if (call.integers(integers).empty() == (count_ == 0)) fail_invalid("it needs one list of class labels");
  if (count_ > 0) return;
  labels_ = call.vector(integers, DType::kI64);
  count_ = labels_.dim(0).value();
}

Item Classes::at(Val positions) const {
  if (labels_) return gather(labels_, {flatten(cast(positions, DType::kI64))}, 0, false);
  Item strings;
  strings.refusal =
      "the classes are strings; take only the scores with --output, or train with integer labels";
  return strings;
}

Item Classes::best(Val scores) const {
  return at(arg_extreme(Fn::kMax, expect_shape(scores, {scores.dim(0), count_}, "the scores"), 1));
}

}  // namespace castiron::onnx
