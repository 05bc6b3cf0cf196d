#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// Before opset 13, all axes from `axis` on count as one.
std::vector<int> softmax_axes(const Call& call) {
  const int rank = call[0].rank();
  const int axis = normalize_axis(call.integer("axis", call.opset() < 13 ? std::min(1, rank - 1) : -1), rank);
  return axis_range(axis, call.opset() < 13 ? rank : axis + 1);
}

Val hardmax(const Call& call) {
  const std::vector<int> axes = softmax_axes(call);
  const int axis = axes.front();
  const Val x = merge_axes(call[0], axis, axes.back() + 1);
  const Val hot = one_hot(squeeze(arg_extreme(Fn::kMax, x, axis), axis), x.dim(axis), axis);
  return reshape(cast(hot, x.dtype()), call[0].shape());
}

// Before opset 7, a vector of slopes has one for each channel.
Val prelu(const Call& call) {
  const bool by_channel = call.opset() < 7 && call[1].rank() == 1 && call[0].rank() > 1;
  return leaky_relu(call[0], by_channel ? along(call[1], 1, call[0].rank()) : call[1]);
}

Val celu(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return maximum(call[0], 0) + minimum(alpha * map(Fn::kExpm1, call[0] / alpha), 0);
}

Val selu(const Call& call) {
  return elu(call[0], call.real("alpha", 1.6732632423543772)) * call.real("gamma", 1.0507009873554805);
}

Val shrink(const Call& call) {
  const Val x = widened(call[0]);
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return cast(select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0)), call[0].dtype());
}

Val gelu(const Call& call) {
  return map(call.choice("approximate", {"none", "tanh"}) == 0 ? Fn::kGelu : Fn::kGeluTanh, call[0]);
}

// The gate's activation and the product are rounded once.
Val gated(const Call& call, std::string_view activation) {
  const Val gate = call.import_as(activation, {widened(call[0])})[0].tensor;
  return cast(gate * widened(expect_shape(call[1], call[0].shape(), "the second input")), call[0].dtype());
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", celu},
      {"Elu", [](const Call& c) { return elu(c[0], c.real("alpha", 1)); }},
      {"GeGLU", [](const Call& c) { return gated(c, "Gelu"); }},
      {"Gelu", gelu},
      {"HardSigmoid",
       [](const Call& c) { return hard_sigmoid(c[0], c.real("alpha", 0.2), c.real("beta", 0.5)); }},
      {"HardSwish", [](const Call& c) { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
      {"Hardmax", hardmax},
      {"LeakyRelu", [](const Call& c) { return leaky_relu(c[0], scalar_like(c[0], c.real("alpha", 0.01))); }},
      {"LogSoftmax", [](const Call& c) { return log_softmax(c[0], softmax_axes(c)); }},
      {"Mish", [](const Call& c) { return c[0] * map(Fn::kTanh, softplus(c[0])); }},
      {"PRelu", prelu},
      {"Relu", [](const Call& c) { return maximum(c[0], 0); }},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", [](const Call& c) { return map(Fn::kSigmoid, c[0]); }},
      {"Softmax", [](const Call& c) { return softmax(c[0], softmax_axes(c)); }},
      {"Softplus", [](const Call& c) { return softplus(c[0]); }},
      {"Softsign", [](const Call& c) { return c[0] / (1 + map(Fn::kAbs, c[0])); }},
      {"SwiGLU", [](const Call& c) { return gated(c, "Swish"); }},
      {"Swish", [](const Call& c) { return c[0] * map(Fn::kSigmoid, c[0] * c.real("alpha", 1)); }},
      {"Tanh", [](const Call& c) { return map(Fn::kTanh, c[0]); }},
      {"ThresholdedRelu", [](const Call& c) { return select(less(c.real("alpha", 1), c[0]), c[0], 0); }},
  };
}

}  // namespace castiron::onnx
