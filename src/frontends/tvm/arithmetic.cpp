// Elementwise functions, reductions, normalisations and GEMMs.
#include "frontends/lowerings/arithmetic.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tvm/operators.h"

namespace castiron::tvm {
namespace {

Operator unary(std::string_view name, Fn fn) {
  return {name, 1, [fn](const Call& c) { return map(fn, c[0]); }};
}

// TVM lists a tensor once when it is both operands.
Operator binary(std::string_view name, Fn fn) {
  return {name, 2, [fn](const Call& c) { return map(fn, c[0], c.operands.back()); }};
}

Val clip(const Call& call) {
  const Attributes& given = call.attributes;
  const std::string prefix = given.has("a_min") ? "a_" : "arg_";
  return clamp(call[0], given.real(prefix + "min"), given.real(prefix + "max"));
}

std::vector<int> reduced_axes(const Call& call) {
  const std::vector<int> listed = normalize_axes(call.attributes.integers("axis"), call[0].rank());
  // An empty list means every axis or none, depending on the release, and the stated shape tells which.
  if (listed.empty() && call.results[0].shape == call.stated_input) return {};
  std::vector<int> axes = axis_range(0, call[0].rank());
  const bool exclude = call.attributes.flag("exclude");
  if (!listed.empty()) std::erase_if(axes, [&](int axis) { return contains(listed, axis) == exclude; });
  return axes;
}

// With no `fn` it is the mean.
Operator reduction(std::string_view name, std::optional<Fn> fn) {
  return {name, 1, [fn](const Call& call) {
            const std::vector<int> axes = reduced_axes(call);
            const Val y = fn ? reduce(*fn, call[0], axes) : mean(call[0], axes);
            return call.attributes.flag("keepdims") ? y : drop_axes(y, axes);
          }};
}

// Lays a parameter, which has the extents of `axes` in their order, over those axes of `x`.
Val over_axes(Val parameter, Val x, const std::vector<int>& axes) {
  Shape own;
  for (const int axis : axes) own.push_back(x.dim(axis));
  own.resize(x.rank(), 1);
  std::vector<int> permutation(x.rank());
  for (int axis = 0, spare = count_of(axes); axis < x.rank(); ++axis) {
    const auto found = std::ranges::find(axes, axis);
    permutation[axis] = found == axes.end() ? spare++ : static_cast<int>(found - axes.begin());
  }
  return transpose(reshape(cast(parameter, x.dtype()), own), permutation);
}

Val scale_and_shift(const Call& call, Val y, const std::vector<int>& axes) {
  if (call.attributes.flag("scale", true)) y = y * over_axes(call[1], y, axes);
  return call.attributes.flag("center", true) ? y + over_axes(call[2], y, axes) : y;
}

double epsilon(const Call& call) { return call.attributes.real("epsilon", 1e-5); }

// Old graphs list the mean and the variance as results too.
std::vector<Val> batch_norm(const Call& call) {
  if (call.attributes.flag("training")) fail_unsupported("it is in training mode; export it for inference");
  const Val x = call[0];
  const std::vector<int> channels{call.axis("axis", 1)};
  const Val factor = map(Fn::kRsqrt, widened(call[4]) + epsilon(call));
  const Val y = (x - over_axes(call[3], x, channels)) * over_axes(factor, x, channels);
  if (call.results.size() == 1) return {scale_and_shift(call, y, channels)};
  return {scale_and_shift(call, y, channels), call[3], call[4]};
}

Val layer_norm(const Call& call) {
  std::vector<int64_t> listed = call.attributes.integers("axes");
  if (listed.empty()) listed = {call.attributes.integer("axis", -1)};
  std::vector<int> axes;
  for (const int64_t axis : listed) axes.push_back(normalize_axis(axis, call[0].rank()));
  const std::vector<int> sorted = normalize_axes(listed, call[0].rank());
  if (sorted.size() != axes.size()) fail_invalid("the attribute 'axes' names an axis twice");
  return scale_and_shift(call, normalize(call[0], {sorted, epsilon(call)}), axes);
}

// The stated type is the attribute out_dtype, or else that of the operands.
Val matrix_product(const Call& call, bool transpose_a, bool transpose_b) {
  const auto operand = [&](Val x, bool transposed) {
    return cast(transposed ? swap_axes(x, -1, -2) : x, call.results[0].dtype);
  };
  const Val a = operand(call[0], transpose_a);
  return matmul(a, operand(call.operands.back(), transpose_b));
}

// Relax has no such flags, and Relay always writes them.
Val batch_matmul(const Call& call) {
  return matrix_product(call, call.attributes.flag("transpose_a"), call.attributes.flag("transpose_b"));
}

}  // namespace

Operators arithmetic_operators() {
  return {
      unary("abs", Fn::kAbs),
      unary("atan", Fn::kAtan),
      unary("ceil", Fn::kCeil),
      unary("cos", Fn::kCos),
      unary("erf", Fn::kErf),
      unary("exp", Fn::kExp),
      unary("floor", Fn::kFloor),
      unary("log", Fn::kLog),
      unary("negative", Fn::kNeg),
      unary("sigmoid", Fn::kSigmoid),
      unary("sin", Fn::kSin),
      unary("sqrt", Fn::kSqrt),
      unary("tanh", Fn::kTanh),
      binary("add", Fn::kAdd),
      binary("divide", Fn::kDiv),
      binary("maximum", Fn::kMax),
      binary("minimum", Fn::kMin),
      binary("multiply", Fn::kMul),
      binary("power", Fn::kPow),
      binary("subtract", Fn::kSub),
      reduction("max", Fn::kMax),
      reduction("mean", std::nullopt),
      reduction("min", Fn::kMin),
      reduction("prod", Fn::kMul),
      reduction("sum", Fn::kAdd),
      {"clip", 1, clip},
      {"nn.batch_matmul", 2, batch_matmul},
      {"nn.batch_norm", 5, batch_norm},
      {"nn.bias_add", 2, [](const Call& c) { return c[0] + over_axes(c[1], c[0], {c.axis("axis", 1)}); }},
      {"nn.dense", 2, [](const Call& c) { return matrix_product(c, false, true); }},
      {"nn.layer_norm", 3, layer_norm},
      {"nn.leaky_relu", 1,
       [](const Call& c) { return leaky_relu(c[0], scalar_like(c[0], c.attributes.real("alpha"))); }},
      {"nn.relu", 1, [](const Call& c) { return maximum(c[0], 0); }},
      {"nn.silu", 1, [](const Call& c) { return c[0] * map(Fn::kSigmoid, c[0]); }},
      {"nn.softmax", 1, [](const Call& c) { return softmax(c[0], {c.axis("axis", -1)}); }},
  };
}

}  // namespace castiron::tvm
