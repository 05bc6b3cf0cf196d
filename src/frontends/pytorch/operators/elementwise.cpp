#include <cmath>
#include <numbers>

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

// Bools add and multiply as integers.
Val number(Val x) { return x.dtype() == DType::kBool ? cast(x, DType::kI32) : x; }

template <Fn kFn>
Val unary(const Call& call) {
  return map(kFn, call.x());
}

template <Fn kFn>
Val binary(const Call& call) {
  return map(kFn, call.x(), call.value("other"));
}

template <Fn kFn>
Val logical(const Call& call) {
  return map(kFn, cast(call.self(), DType::kBool), cast(call["other"], DType::kBool));
}

// Integers stay as they are.
template <Fn kFn>
Val rounding(const Call& call) {
  return is_float(call.dtype()) ? map(kFn, call.x()) : call.x();
}

Val times(const Call& call, Val x, std::string_view factor) {
  return call.has(factor) ? number(x) * number(call.value(factor)) : number(x);
}

Val truncated(Val x) {
  return is_float(x.dtype()) ? select(less(x, 0), map(Fn::kCeil, x), map(Fn::kFloor, x)) : x;
}

// floor(a / b) would be too large where the quotient rounds up to a whole number.
Val floor_quotient(Val a, Val b) {
  const Val quotient = (a - floor_mod(a, b)) / b;
  return is_float(a.dtype()) ? select(equal(b, 0), a / b, map(Fn::kRound, quotient)) : quotient;
}

Val divide(const Call& call) {
  const Val a = call.x();
  const Val b = call.value("other");
  const int mode = call.choice("rounding_mode", {"", "trunc", "floor"});
  return mode == 0 ? a / b : mode == 1 ? truncated(a / b) : floor_quotient(a, b);
}

// Two operands in the type in which PyTorch compares them. Tensors with axes decide the width of floats.
std::pair<Val, Val> promoted(Builder& builder, const Item& a, const Item& b) {
  const auto weight = [&](const Item& item) {
    const Val value = item.tensor(builder);
    return std::tuple(is_float(value.dtype()),
                      item.is_number()    ? 0
                      : value.rank() == 0 ? 1
                                          : 2,
                      size_of(value.dtype()));
  };
  const Item& leader = weight(a) < weight(b) ? b : a;
  DType dtype = leader.tensor(builder).dtype();
  if (is_float(dtype)) {
    dtype = leader.is_number() ? DType::kF32 : register_type(dtype);
  } else if (a.tensor(builder).dtype() != b.tensor(builder).dtype()) {
    dtype = DType::kI64;
  }
  // A number that is compared with 16-bit floats is first rounded to them.
  const auto converted = [&](const Item& item) {
    const bool is_rounded = item.is_number() && leader.stated != nullptr && is_float(dtype);
    return cast(item.tensor(builder, is_rounded ? leader.stated->dtype.value_or(dtype) : dtype), dtype);
  };
  return {converted(a), converted(b)};
}

template <Fn kFn, bool kSwaps = false>
Val compare(const Call& call) {
  const auto [a, b] = promoted(call.builder(), call.first(), call.item("other"));
  return kSwaps ? map(kFn, b, a) : map(kFn, a, b);
}

Val is_close(const Call& call) {
  const Val a = widened(call.self());
  const Val b = cast(call["other"], a.dtype());
  const Val distance = map(Fn::kAbs, a - b);
  const Val limit = map(Fn::kAbs, b) * call.real("rtol", 1e-5) + call.real("atol", 1e-8);
  const Val close = equal(a, b) | (less(distance, INFINITY) & less_equal(distance, limit));
  return call.flag("equal_nan") ? close | (map(Fn::kIsNan, a) & map(Fn::kIsNan, b)) : close;
}

Val is_in(const Call& call) {
  const auto [x, set] = promoted(call.builder(), call.first(),
                                 call.item(call.has("test_element") ? "test_element" : "test_elements"));
  const Val found = reduce(Fn::kMax, equal(unsqueeze(x, x.rank()), flatten(set)), {x.rank()});
  return call.flag("invert") ? ~squeeze(found, -1) : squeeze(found, -1);
}

Val magnitude(const Call& call) { return map(Fn::kAbs, widened(call.self())); }

// It tells the zeros apart too.
Val is_negative(Val x) {
  if (!is_float(x.dtype())) return less(number(x), 0);
  return less(bitcast(cast(x, DType::kF32), DType::kI32), 0);
}

Val clamp_between(const Call& call) {
  const Val x = call.has("min") ? maximum(call.x(), call.value("min")) : call.x();
  return call.has("max") ? minimum(x, call.value("max")) : x;
}

Val without_nan(const Call& call) {
  const Val x = call.x();
  if (!is_float(x.dtype())) return x;
  const DType own = call.stated().dtype.value_or(x.dtype());
  const double largest = own == DType::kF16    ? kLargestHalf
                         : own == DType::kBF16 ? 0x1.fep127
                         : own == DType::kF32  ? std::numeric_limits<float>::max()
                                               : std::numeric_limits<double>::max();
  const Val finite = select(equal(x, INFINITY), call.value("posinf", largest),
                            select(equal(x, -INFINITY), call.value("neginf", -largest), x));
  return select(map(Fn::kIsNan, x), call.value("nan", 0), finite);
}

Val round_to_decimals(const Call& call) {
  const int64_t decimals = call.integer("decimals", 0);
  if (!is_float(call.dtype())) return call.x();
  const double unit = std::pow(10.0, std::abs(decimals));
  if (decimals == 0) return map(Fn::kRound, call.x());
  return decimals > 0 ? map(Fn::kRound, call.x() * unit) / unit : map(Fn::kRound, call.x() / unit) * unit;
}

Val interpolate(const Call& call) {
  const Val start = call.x();
  const Val end = call.value("end");
  const Val weight = call.value("weight");
  return select(less(weight, 0.5), start + weight * (end - start), end - (end - start) * (1 - weight));
}

Val log_add_exp(const Call& call) {
  const Val a = call.x();
  const Val b = call.value("other");
  return select(equal(a, b), a + std::numbers::ln2, maximum(a, b) + softplus(-map(Fn::kAbs, a - b)));
}

Val logit(const Call& call) {
  const Val x = call.has("eps") ? clamp(call.x(), call.real("eps"), 1 - call.real("eps")) : call.x();
  return map(Fn::kLog, x / (1 - x));
}

// fmin and fmax pass over a NaN.
template <Fn kFn>
Val extreme_number(const Call& call) {
  const Val a = call.x();
  const Val b = call.value("other");
  return select(equal(a, a), select(equal(b, b), map(kFn, a, b), a), b);
}

Val x_log_y(const Call& call) {
  const Val y = call.value("other");
  return select(equal(call.x(), 0) & equal(y, y), 0, call.x() * map(Fn::kLog, y));
}

Val sign(const Call& call) {
  const Val x = number(call.x());
  return select(equal(x, x), map(Fn::kSign, x), 0);
}

Val hypotenuse(const Call& call) {
  const Val a = cast(call.x(), DType::kF64);
  const Val b = cast(call.value("other"), DType::kF64);
  return map(Fn::kSqrt, a * a + b * b);
}

Val sinc(const Call& call) {
  const Val angle = call.x() * std::numbers::pi;
  return select(equal(angle, 0), 1, map(Fn::kSin, angle) / angle);
}

}  // namespace

Operators elementwise_operators() {
  using std::numbers::ln10;
  using std::numbers::ln2;
  using std::numbers::pi;
  return {
      {"abs absolute", [](const Call& c) { return map(Fn::kAbs, number(c.x())); }},
      {"acos arccos", unary<Fn::kAcos>},
      {"acosh arccosh", unary<Fn::kAcosh>},
      {"add", [](const Call& c) { return number(c.x()) + times(c, c.value("other"), "alpha"); }},
      {"addcdiv",
       [](const Call& c) { return c.x() + times(c, c.value("tensor1"), "value") / c.value("tensor2"); }},
      {"addcmul",
       [](const Call& c) { return c.x() + times(c, c.value("tensor1"), "value") * c.value("tensor2"); }},
      {"asin arcsin", unary<Fn::kAsin>},
      {"asinh arcsinh", unary<Fn::kAsinh>},
      {"atan arctan", unary<Fn::kAtan>},
      {"atan2 arctan2", binary<Fn::kAtan2>},
      {"atanh arctanh", unary<Fn::kAtanh>},
      {"bitwise_and __and__", binary<Fn::kAnd>},
      {"bitwise_left_shift __lshift__", binary<Fn::kShiftLeft>},
      {"bitwise_not", unary<Fn::kNot>},
      {"bitwise_or __or__", binary<Fn::kOr>},
      {"bitwise_right_shift __rshift__", binary<Fn::kShiftRight>},
      {"bitwise_xor __xor__", binary<Fn::kXor>},
      {"ceil", rounding<Fn::kCeil>},
      {"clamp clip clamp_min clamp_max", clamp_between},
      {"copysign",
       [](const Call& c) {
         return select(is_negative(c["other"]), -map(Fn::kAbs, c.x()), map(Fn::kAbs, c.x()));
       }},
      {"cos", unary<Fn::kCos>},
      {"cosh", unary<Fn::kCosh>},
      {"deg2rad", [](const Call& c) { return c.x() * (pi / 180); }},
      {"div divide true_divide", divide, Operator::Kind::kPlain, "Integer division by zero gives 0."},
      {"eq", compare<Fn::kEqual>},
      {"erf special_erf", unary<Fn::kErf>},
      {"exp", unary<Fn::kExp>},
      {"exp2 special_exp2", [](const Call& c) { return power(scalar_like(c.x(), 2), c.x()); }},
      {"expm1 special_expm1", unary<Fn::kExpm1>},
      {"floor", rounding<Fn::kFloor>},
      {"floor_divide", [](const Call& c) { return floor_quotient(c.x(), c.value("other")); }},
      {"fmax", extreme_number<Fn::kMax>},
      {"fmin", extreme_number<Fn::kMin>},
      {"fmod", binary<Fn::kRem>},
      {"frac", [](const Call& c) { return c.x() - truncated(c.x()); }},
      {"ge greater_equal", compare<Fn::kLessEqual, true>},
      {"gt greater", compare<Fn::kLess, true>},
      {"hypot", hypotenuse},
      {"isclose", is_close},
      {"isfinite", [](const Call& c) { return less(magnitude(c), INFINITY); }},
      {"isin", is_in},
      {"isinf", [](const Call& c) { return equal(magnitude(c), INFINITY); }},
      {"isnan", [](const Call& c) { return map(Fn::kIsNan, widened(c.self())); }},
      {"isneginf", [](const Call& c) { return equal(widened(c.self()), -INFINITY); }},
      {"isposinf", [](const Call& c) { return equal(widened(c.self()), INFINITY); }},
      {"le less_equal", compare<Fn::kLessEqual>},
      {"lerp", interpolate},
      {"log", unary<Fn::kLog>},
      {"log10", [](const Call& c) { return map(Fn::kLog, c.x()) / ln10; }},
      {"log1p special_log1p", unary<Fn::kLog1p>},
      // In float32, a power of two could come out just below its exponent.
      {"log2", [](const Call& c) { return map(Fn::kLog, cast(c.x(), DType::kF64)) / ln2; }},
      {"logaddexp", log_add_exp},
      {"logical_and", logical<Fn::kAnd>},
      {"logical_not", [](const Call& c) { return ~cast(c.self(), DType::kBool); }},
      {"logical_or", logical<Fn::kOr>},
      {"logical_xor", logical<Fn::kXor>},
      {"logit special_logit", logit},
      {"lt less", compare<Fn::kLess>},
      {"masked_fill",
       [](const Call& c) { return select(cast(c["mask"], DType::kBool), c.value("value"), c.x()); }},
      {"maximum", binary<Fn::kMax>},
      {"minimum", binary<Fn::kMin>},
      {"mul multiply", [](const Call& c) { return times(c, c.x(), "other"); }},
      {"nan_to_num", without_nan},
      {"ne not_equal", [](const Call& c) { return ~compare<Fn::kEqual>(c); }},
      {"neg negative", unary<Fn::kNeg>},
      {"pow float_power", [](const Call& c) { return power(c.x(), c.value("exponent")); }},
      {"rad2deg", [](const Call& c) { return c.x() * (180 / pi); }},
      {"reciprocal", [](const Call& c) { return 1 / c.x(); }},
      {"remainder", [](const Call& c) { return floor_mod(c.x(), c.value("other")); }},
      {"round", round_to_decimals},
      {"rsqrt", unary<Fn::kRsqrt>},
      {"rsub", [](const Call& c) { return c.value("other") - times(c, c.x(), "alpha"); }},
      {"sign sgn", sign},
      {"signbit", [](const Call& c) { return is_negative(c.self()); }},
      {"sin", unary<Fn::kSin>},
      {"sinc special_sinc", sinc},
      {"sinh", unary<Fn::kSinh>},
      {"sqrt", unary<Fn::kSqrt>},
      {"square", [](const Call& c) { return c.x() * c.x(); }},
      {"sub subtract", [](const Call& c) { return c.x() - times(c, c.value("other"), "alpha"); }},
      {"tan", unary<Fn::kTan>},
      {"trunc fix", [](const Call& c) { return truncated(c.x()); }},
      {"xlogy special_xlogy", x_log_y},
  };
}

}  // namespace castiron::pytorch
