#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

Val sigmoid(Val x) { return map(Fn::kSigmoid, x); }

Val scaled_elu(Val x, double alpha, double scale, double input_scale) {
  return select(less(x, 0), map(Fn::kExpm1, x * input_scale) * alpha, x) * scale;
}

Val gated_linear(const Call& call) {
  const int axis = call.axis("dim", -1);
  const Dim half = floor_div(call.x().dim(axis), 2);
  const std::vector<Val> halves = split(call.x(), axis, {half, half});
  return halves[0] * sigmoid(halves[1]);
}

Val import_softplus(const Call& call) {
  const double beta = call.real("beta", 1);
  const Val scaled = call.x() * beta;
  return select(less(call.real("threshold", 20), scaled), call.x(), softplus(scaled) / beta);
}

Val prelu(const Call& call) {
  const Val x = call.x();
  const Val slopes = call.value("weight");
  return leaky_relu(x, x.rank() > 1 ? along(slopes, 1, x.rank()) : reshape(slopes, {}));
}

Val soft_shrink(const Call& call) {
  const double limit = call.real("lambd", 0.5);
  return call.x() - clamp(call.x(), -limit, limit);
}

// A row of minus infinities gives zeros.
Val safe_softmax(const Call& call) {
  const Val weights = softmax(call.x(), call.axes());
  return select(map(Fn::kIsNan, weights), 0, weights);
}

}  // namespace

Operators activation_operators() {
  return {
      {"_prelu_kernel", [](const Call& c) { return leaky_relu(c.x(), c.value("weight")); }},
      {"_safe_softmax", safe_softmax},
      {"celu",
       [](const Call& c) { return scaled_elu(c.x(), c.real("alpha", 1), 1, 1 / c.real("alpha", 1)); }},
      {"elu",
       [](const Call& c) {
         return scaled_elu(c.x(), c.real("alpha", 1), c.real("scale", 1), c.real("input_scale", 1));
       }},
      {"gelu",
       [](const Call& c) {
         return map(c.choice("approximate", {"none", "tanh"}) == 0 ? Fn::kGelu : Fn::kGeluTanh, c.x());
       }},
      {"glu", gated_linear},
      {"hardshrink",
       [](const Call& c) {
         return select(less_equal(map(Fn::kAbs, c.x()), c.real("lambd", 0.5)), 0, c.x());
       }},
      {"hardsigmoid", [](const Call& c) { return hard_sigmoid(c.x(), 1.0 / 6, 0.5); }},
      {"hardswish", [](const Call& c) { return c.x() * hard_sigmoid(c.x(), 1.0 / 6, 0.5); }},
      {"hardtanh", [](const Call& c) { return clamp(c.x(), c.real("min_val", -1), c.real("max_val", 1)); }},
      {"leaky_relu", [](const Call& c) { return leaky_relu(c.x(), c.value("negative_slope", 0.01)); }},
      {"log_sigmoid", [](const Call& c) { return -softplus(-c.x()); }},
      {"log_softmax _log_softmax special_log_softmax",
       [](const Call& c) { return log_softmax(c.x(), c.axes()); }},
      {"mish", [](const Call& c) { return c.x() * map(Fn::kTanh, softplus(c.x())); }},
      {"prelu", prelu},
      {"relu", [](const Call& c) { return maximum(c.x(), 0); }},
      {"relu6", [](const Call& c) { return clamp(c.x(), 0, 6); }},
      {"selu", [](const Call& c) { return scaled_elu(c.x(), 1.6732632423543772, 1.0507009873554805, 1); }},
      {"sigmoid special_expit", [](const Call& c) { return sigmoid(c.x()); }},
      {"silu", [](const Call& c) { return c.x() * sigmoid(c.x()); }},
      {"softmax _softmax special_softmax", [](const Call& c) { return softmax(c.x(), c.axes()); }},
      {"softplus", import_softplus},
      {"softshrink", soft_shrink},
      {"tanh", [](const Call& c) { return map(Fn::kTanh, c.x()); }},
      {"threshold",
       [](const Call& c) {
         return select(less_equal(c.x(), c.value("threshold")), c.value("value"), c.x());
       }},
  };
}

}  // namespace castiron::pytorch
