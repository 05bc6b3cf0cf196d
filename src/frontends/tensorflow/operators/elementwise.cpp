#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

template <Fn kFn>
Val plain(const Call& call) {
  return map(kFn, call.tensors(0, arity(kFn)));
}

// Floats are rounded; integers are whole already.
template <Fn kFn>
Val rounded(const Call& call) {
  return is_float(call[0].dtype()) ? map(kFn, call[0]) : call[0];
}

template <Fn kFn>
Val shifted(const Call& call) {
  return map(kFn, call[0], clamp(call[1], 0, 8.0 * static_cast<double>(size_of(call[0].dtype())) - 1));
}

Val add_all(const Call& call) {
  Val sum = call[0];
  for (int i = 1; i < call.input_count(); ++i) sum = sum + call[i];
  return sum;
}

Val floor_divide(const Call& call) {
  const Val a = call[0];
  const Val b = call[1];
  if (is_float(a.dtype())) return map(Fn::kFloor, a / b);
  if (product(a.shape()) == 1 && b.rank() == 0) {
    const std::optional<Dim> dividend = whole_formula(a);
    const std::optional<Dim> divisor = whole_formula(b);
    if (dividend && divisor) return reshape(dim_like(a, floor_div(*dividend, *divisor)), a.shape());
  }
  return (a - floor_mod(a, b)) / b;
}

Val truncate_divide(const Call& call) {
  const Val quotient = call[0] / call[1];
  if (!is_float(quotient.dtype())) return quotient;
  return select(less(quotient, 0), map(Fn::kCeil, quotient), map(Fn::kFloor, quotient));
}

Val unless_zero(Val test, Val value) { return select(equal(test, 0), 0, value); }

Val squared(Val x) { return x * x; }

// A vector chooses whole rows.
Val select_rows(const Call& call) {
  const Val condition =
      call[0].rank() == 1 && call[1].rank() > 1 ? along(call[0], 0, call[1].rank()) : call[0];
  return select(condition, call[1], call[2]);
}

Val import_cast(const Call& call) {
  const DType dtype = call.dtype("DstT");
  if (call.flag("Truncate") && is_float(dtype) && is_float(call[0].dtype()) && dtype != call[0].dtype())
    fail_unsupported("it truncates where a plan rounds; cast without Truncate");
  return cast_keeping_formulas(call[0], dtype);
}

DType unsigned_of(size_t bytes) {
  return bytes == 1 ? DType::kU8 : bytes == 2 ? DType::kU16 : bytes == 4 ? DType::kU32 : DType::kU64;
}

// A change of width adds or consumes a last axis, which starts with the lowest bytes.
Val import_bitcast(const Call& call) {
  const Val x = call[0];
  const DType dtype = call.dtype("type");
  const size_t from = size_of(x.dtype());
  const size_t to = size_of(dtype);
  if (from == to) return bitcast(x, dtype);
  const DType wide = unsigned_of(std::max(from, to));
  const auto parts = static_cast<int64_t>(std::max(from, to) / std::min(from, to));
  const Val shifts =
      cast(iota(call.builder(), parts) * (8.0 * static_cast<double>(std::min(from, to))), wide);
  const Val bits = cast(bitcast(x, unsigned_of(from)), wide);
  if (from > to)
    return bitcast(cast(map(Fn::kShiftRight, unsqueeze(bits, -1), shifts), unsigned_of(to)), dtype);
  call.builder().require(is_equal(x.dim(-1), parts), "the last axis must have extent {}, not {}",
                         {parts, x.dim(-1)});
  const Val placed = map(Fn::kShiftLeft, bits, shifts);
  Val whole = take(placed, x.rank() - 1, 0);
  for (int64_t part = 1; part < parts; ++part) whole = whole | take(placed, x.rank() - 1, part);
  return bitcast(whole, dtype);
}

// Keras writes GELU with it. Beyond 2, where 1 - erf(x) loses its digits, a continued fraction takes over.
Val complementary_error(const Call& call) {
  constexpr int kTerms = 12;
  const Val x = widened(call[0]);
  Val fraction = x;
  for (int term = kTerms; term > 0; --term) fraction = x + term / 2.0 / fraction;
  const Val tail = map(Fn::kExp, -x * x) / (fraction * std::sqrt(M_PI));
  return cast(select(less(2, x), tail, 1 - map(Fn::kErf, x)), call[0].dtype());
}

}  // namespace

Operators elementwise_operators() {
  return {
      {{"Abs"}, plain<Fn::kAbs>},
      {{"Acos"}, plain<Fn::kAcos>},
      {{"Acosh"}, plain<Fn::kAcosh>},
      {{"Add", "AddV2"}, plain<Fn::kAdd>},
      {{"AddN", "AccumulateNV2"}, add_all},
      {{"ApproximateEqual"},
       [](const Call& c) { return less(map(Fn::kAbs, c[0] - c[1]), c.real("tolerance", 1e-5)); }},
      {{"Asin"}, plain<Fn::kAsin>},
      {{"Asinh"}, plain<Fn::kAsinh>},
      {{"Atan"}, plain<Fn::kAtan>},
      {{"Atan2"}, plain<Fn::kAtan2>},
      {{"Atanh"}, plain<Fn::kAtanh>},
      {{"Bitcast"}, import_bitcast},
      {{"BitwiseAnd", "LogicalAnd"}, plain<Fn::kAnd>},
      {{"BitwiseOr", "LogicalOr"}, plain<Fn::kOr>},
      {{"BitwiseXor"}, plain<Fn::kXor>},
      {{"Cast"}, import_cast},
      {{"Ceil"}, rounded<Fn::kCeil>},
      {{"ClipByValue"}, [](const Call& c) { return maximum(minimum(c[0], c[2]), c[1]); }},
      {{"Cos"}, plain<Fn::kCos>},
      {{"Cosh"}, plain<Fn::kCosh>},
      {{"Div", "RealDiv"}, plain<Fn::kDiv>},
      {{"DivNoNan"}, [](const Call& c) { return unless_zero(c[1], c[0] / c[1]); }},
      {{"Elu"}, [](const Call& c) { return elu(c[0], 1); }},
      {{"Equal"}, plain<Fn::kEqual>},
      {{"Erf"}, plain<Fn::kErf>},
      {{"Erfc"}, complementary_error},
      {{"Exp"}, plain<Fn::kExp>},
      {{"Expm1"}, plain<Fn::kExpm1>},
      {{"Floor"}, rounded<Fn::kFloor>},
      {{"FloorDiv"}, floor_divide},
      {{"FloorMod"}, [](const Call& c) { return floor_mod(c[0], c[1]); }},
      {{"Greater"}, [](const Call& c) { return less(c[1], c[0]); }},
      {{"GreaterEqual"}, [](const Call& c) { return less_equal(c[1], c[0]); }},
      {{"Inv", "Reciprocal"}, [](const Call& c) { return 1 / c[0]; }},
      {{"Invert", "LogicalNot"}, plain<Fn::kNot>},
      {{"IsFinite"}, [](const Call& c) { return less(map(Fn::kAbs, c[0]), INFINITY); }},
      {{"IsInf"}, [](const Call& c) { return equal(map(Fn::kAbs, c[0]), INFINITY); }},
      {{"IsNan"}, plain<Fn::kIsNan>},
      {{"LeakyRelu"},
       [](const Call& c) { return leaky_relu(c[0], scalar_like(c[0], c.real("alpha", 0.2))); }},
      {{"LeftShift"}, shifted<Fn::kShiftLeft>},
      {{"Less"}, plain<Fn::kLess>},
      {{"LessEqual"}, plain<Fn::kLessEqual>},
      {{"Log"}, plain<Fn::kLog>},
      {{"Log1p"}, plain<Fn::kLog1p>},
      {{"Maximum"}, plain<Fn::kMax>},
      {{"Minimum"}, plain<Fn::kMin>},
      {{"Mod", "TruncateMod"}, plain<Fn::kRem>},
      {{"Mul"}, plain<Fn::kMul>},
      {{"MulNoNan"}, [](const Call& c) { return unless_zero(c[1], c[0] * c[1]); }},
      {{"Neg"}, plain<Fn::kNeg>},
      {{"NotEqual"}, [](const Call& c) { return ~equal(c[0], c[1]); }},
      {{"Pow"}, plain<Fn::kPow>},
      {{"Relu"}, [](const Call& c) { return maximum(c[0], 0); }},
      {{"Relu6"}, [](const Call& c) { return clamp(c[0], 0, 6); }},
      {{"RightShift"}, shifted<Fn::kShiftRight>},
      {{"Rint", "Round"}, rounded<Fn::kRound>},
      {{"Rsqrt"}, plain<Fn::kRsqrt>},
      {{"Select"}, select_rows},
      {{"SelectV2"}, plain<Fn::kSelect>},
      {{"Selu"}, [](const Call& c) { return elu(c[0], 1.6732632423543772) * 1.0507009873554805; }},
      {{"Sigmoid"}, plain<Fn::kSigmoid>},
      {{"Sign"}, plain<Fn::kSign>},
      {{"Sin"}, plain<Fn::kSin>},
      {{"Sinh"}, plain<Fn::kSinh>},
      {{"Softplus"}, [](const Call& c) { return softplus(c[0]); }},
      {{"Softsign"}, [](const Call& c) { return c[0] / (map(Fn::kAbs, c[0]) + 1); }},
      {{"Sqrt"}, plain<Fn::kSqrt>},
      {{"Square"}, [](const Call& c) { return squared(c[0]); }},
      {{"SquaredDifference"}, [](const Call& c) { return squared(c[0] - c[1]); }},
      {{"Sub"}, plain<Fn::kSub>},
      {{"Tan"}, plain<Fn::kTan>},
      {{"Tanh"}, plain<Fn::kTanh>},
      {{"TruncateDiv"}, truncate_divide},
      {{"Xdivy"}, [](const Call& c) { return unless_zero(c[0], c[0] / c[1]); }},
      {{"Xlog1py"}, [](const Call& c) { return unless_zero(c[0], c[0] * map(Fn::kLog1p, c[1])); }},
      {{"Xlogy"}, [](const Call& c) { return unless_zero(c[0], c[0] * map(Fn::kLog, c[1])); }},
  };
}

}  // namespace castiron::tensorflow
