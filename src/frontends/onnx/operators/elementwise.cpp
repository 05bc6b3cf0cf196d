#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// Before opset 7, an attribute could align the second operand with any axis of the first.
Val second(const Call& call) {
  if (call.opset() >= 7) return call[1];
  const int64_t axis = call.integer("axis", 0);
  if (!call.flag("broadcast") || !call.has("axis")) return call[1];
  const int trailing = call[0].rank() - normalize_axis(axis, call[0].rank()) - call[1].rank();
  return reshape(call[1], joined({call[1].shape(), Shape(std::max(trailing, 0), 1)}));
}

template <Fn kFn>
Val unary(const Call& call) {
  return map(kFn, call[0]);
}

template <Fn kFn>
Val binary(const Call& call) {
  return map(kFn, call[0], second(call));
}

template <Fn kFn>
Val swapped(const Call& call) {
  return map(kFn, second(call), call[0]);
}

template <Fn kFn>
Val variadic(const Call& call) {
  Val result = call[0];
  for (int i = 1; i < call.input_count(); ++i) result = map(kFn, result, call[i]);
  return result;
}

Val erf(const Call& call) {
  const Val x = call[0];
  return is_float(x.dtype()) ? map(Fn::kErf, x) : cast(map(Fn::kErf, widened(x)), x.dtype());
}

Val is_inf(const Call& call) {
  const Val x = call[0];
  const double never = NAN;
  return equal(x, call.flag("detect_positive", true) ? INFINITY : never) |
         equal(x, call.flag("detect_negative", true) ? -INFINITY : never);
}

Val clip(const Call& call) {
  Val x = call[0];
  if (call.has("min")) x = maximum(x, call.real("min"));
  if (call.has(1)) x = maximum(x, call.scalar(1));
  if (call.has("max")) x = minimum(x, call.real("max"));
  return call.has(2) ? minimum(x, call.scalar(2)) : x;
}

Val bit_shift(const Call& call) {
  return map(call.choice("direction", {"LEFT", "RIGHT"}) == 0 ? Fn::kShiftLeft : Fn::kShiftRight, call[0],
             call[1]);
}

Items convert(const Call& call, const ElementType& type) {
  const Val x = call[0];
  const bool plain = type.narrow_bits == 0;
  return {
      {plain ? cast_keeping_formulas(x, type.dtype) : cast_to(x, type, call.flag("saturate", true)), &type}};
}

Val bit_cast(const Call& call) {
  const ElementType& from = call.element(0);
  const ElementType& to = element_type(call.integer("to"));
  if (from.narrow_bits != 0 || to.narrow_bits != 0)
    fail_unsupported("reading {} as {} is not supported; use Cast", from.name, to.name);
  if (size_of(from.dtype) != size_of(to.dtype)) fail_invalid("{} and {} differ in width", from.name, to.name);
  const bool has_bool = from.dtype == DType::kBool || to.dtype == DType::kBool;
  return has_bool ? cast(call[0], to.dtype) : bitcast(call[0], to.dtype);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", unary<Fn::kAbs>},
      {"Acos", unary<Fn::kAcos>},
      {"Acosh", unary<Fn::kAcosh>},
      {"Add", binary<Fn::kAdd>},
      {"And", binary<Fn::kAnd>},
      {"Asin", unary<Fn::kAsin>},
      {"Asinh", unary<Fn::kAsinh>},
      {"Atan", unary<Fn::kAtan>},
      {"Atanh", unary<Fn::kAtanh>},
      {"BitCast", bit_cast, "Not between types of 8 bits or fewer that a plan cannot take."},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<Fn::kAnd>},
      {"BitwiseNot", unary<Fn::kNot>},
      {"BitwiseOr", binary<Fn::kOr>},
      {"BitwiseXor", binary<Fn::kXor>},
      {"Cast", [](const Call& c) { return convert(c, element_type(c.integer("to"))); }, "Not to float8e8m0."},
      {"CastLike", [](const Call& c) { return convert(c, c.element(1)); }},
      {"Ceil", unary<Fn::kCeil>},
      {"Clip", clip},
      {"Cos", unary<Fn::kCos>},
      {"Cosh", unary<Fn::kCosh>},
      {"Div", binary<Fn::kDiv>, "Integer division by zero gives 0."},
      {"Equal", binary<Fn::kEqual>},
      {"Erf", erf},
      {"Exp", unary<Fn::kExp>},
      {"Expm1", unary<Fn::kExpm1>},
      {"Floor", unary<Fn::kFloor>},
      {"Greater", swapped<Fn::kLess>},
      {"GreaterOrEqual", swapped<Fn::kLessEqual>},
      {"IsInf", is_inf},
      {"IsNaN", unary<Fn::kIsNan>},
      {"Less", binary<Fn::kLess>},
      {"LessOrEqual", binary<Fn::kLessEqual>},
      {"Log", unary<Fn::kLog>},
      {"Log1p", unary<Fn::kLog1p>},
      {"Max", variadic<Fn::kMax>},
      {"Mean", [](const Call& c) { return variadic<Fn::kAdd>(c) / c.input_count(); }},
      {"Min", variadic<Fn::kMin>},
      {"Mod",
       [](const Call& c) { return c.flag("fmod") ? map(Fn::kRem, c[0], c[1]) : floor_mod(c[0], c[1]); }},
      {"Mul", binary<Fn::kMul>},
      {"Neg", unary<Fn::kNeg>},
      {"Not", unary<Fn::kNot>},
      {"Or", binary<Fn::kOr>},
      {"Pow", [](const Call& c) { return power(c[0], second(c)); }},
      {"Reciprocal", [](const Call& c) { return 1 / c[0]; }},
      {"Round", unary<Fn::kRound>},
      {"Sign", unary<Fn::kSign>},
      {"Sin", unary<Fn::kSin>},
      {"Sinh", unary<Fn::kSinh>},
      {"Sqrt", unary<Fn::kSqrt>},
      {"Sub", binary<Fn::kSub>},
      {"Sum", variadic<Fn::kAdd>},
      {"Tan", unary<Fn::kTan>},
      {"Where", [](const Call& c) { return select(c[0], c[1], c[2]); }},
      {"Xor", binary<Fn::kXor>},
  };
}

}  // namespace castiron::onnx
