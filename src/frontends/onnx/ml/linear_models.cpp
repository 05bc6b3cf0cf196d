#include "base/error.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/ml/scores.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// Such features are often raw measurements, which 16 bits would not hold.
Val linear_scores(const Call& call, const Dim& count) {
  const Builder::InFp32 exact(call.builder());
  const Val x = read_rows(call);
  const Val coefficients = reshape_with_markers(call.vector("coefficients", x.dtype()), {count, -1}, false);
  const Val y = matmul(x, swap_axes(coefficients, 0, 1));
  return cast(call.reals("intercepts").empty() ? y : y + call.vector("intercepts", x.dtype()), DType::kF32);
}

Items linear_classifier(const Call& call) {
  const Classes classes(call, "classlabels_ints");
  const auto count = std::ssize(call.reals("intercepts"));
  const Val scores = linear_scores(call, count > 0 ? count : classes.count());
  const PostTransform transform = read_post_transform(call);
  if (count != 1 || classes.count() != 2) return {classes.best(scores), transformed(scores, transform)};
  // One score decides between two classes.
  const Val second = transform == PostTransform::kLogistic ? map(Fn::kSigmoid, scores) : scores;
  return {classes.at(less(0, scores)), concat({1 - second, second}, 1)};
}

Val linear_regressor(const Call& call) {
  if (call.integer("targets", 1) < 1) fail_invalid("it has no targets");
  return transformed(linear_scores(call, call.integer("targets", 1)), read_post_transform(call));
}

}  // namespace

Operators ml_model_operators() {
  return {
      {"LinearClassifier", linear_classifier, "Labels that are strings cannot be an output."},
      {"LinearRegressor", linear_regressor},
  };
}

}  // namespace castiron::onnx
