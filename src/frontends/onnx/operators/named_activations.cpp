#include "frontends/onnx/operators/named_activations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "frontends/lowerings/arithmetic.h"

namespace castiron::onnx {
namespace {

constexpr std::array kActivations = {
    Activation{"relu", [](Val x, double, double) { return maximum(x, 0); }},
    Activation{"tanh", [](Val x, double, double) { return map(Fn::kTanh, x); }},
    Activation{"sigmoid", [](Val x, double, double) { return map(Fn::kSigmoid, x); }},
    Activation{"affine", [](Val x, double a, double b) { return a * x + b; }, 1, 0},
    Activation{"leakyrelu", [](Val x, double a, double) { return leaky_relu(x, scalar_like(x, a)); }, 0.01},
    Activation{"thresholdedrelu", [](Val x, double a, double) { return select(less(a, x), x, 0); }, 1},
    Activation{"scaledtanh", [](Val x, double a, double b) { return a * map(Fn::kTanh, b * x); }, 1, 1},
    Activation{"hardsigmoid", hard_sigmoid, 0.2, 0.5},
    Activation{"elu", [](Val x, double a, double) { return elu(x, a); }, 1},
    Activation{"softsign", [](Val x, double, double) { return x / (1 + map(Fn::kAbs, x)); }},
    Activation{"softplus", [](Val x, double, double) { return softplus(x); }},
    Activation{"parametricsoftplus", [](Val x, double a, double b) { return a * softplus(b * x); }, 1, 1},
    Activation{"selu", [](Val x, double a, double b) { return b * elu(x, a); }, 1.6732632423543772,
               1.0507009873554805},
    Activation{"hardswish", [](Val x, double, double) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
    Activation{"clip", clamp, -INFINITY, INFINITY},
};

}  // namespace

Activation find_activation(std::string_view name) {
  const auto* known = std::ranges::find(kActivations, lowercase(std::string(name)), &Activation::name);
  if (known == kActivations.end()) fail_invalid("the activation '{}' is unknown", name);
  return *known;
}

}  // namespace castiron::onnx
