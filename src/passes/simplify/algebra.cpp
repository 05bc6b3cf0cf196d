#include <cmath>

#include "base/tensor_ops.h"
#include "passes/simplify/rules.h"

namespace castiron {
namespace {

Val filled(Val like, double value, DType dtype) {
  const Tensor element = scalar_tensor(value, dtype).reshaped(std::vector<int64_t>(like.rank(), 1));
  return broadcast_unchecked(like.builder().constant(element), like.shape());
}

Val apply(Fn fn, std::initializer_list<Val> operands) {
  return add_simplified(op::Map{fn, std::rbegin(operands)->dtype()}, operands);
}

// `fn` of `x` and a constant, for functions whose operands commute.
Val with_constant(Fn fn, Val x, Val constant) {
  const std::optional<double> value = fixed_uniform_value(constant);
  if (!value) return {};
  const bool logical = x.dtype() == DType::kBool;
  switch (fn) {
    case Fn::kAdd:
    case Fn::kXor: return *value == 0 ? x : Val();
    case Fn::kMul: return *value == 1 ? x : *value == 0 && !is_float(x.dtype()) ? constant : Val();
    case Fn::kAnd: return *value == 0 ? constant : logical ? x : Val();
    case Fn::kOr: return *value == 0 ? x : logical ? constant : Val();
    case Fn::kMin: return *value == HUGE_VAL ? x : Val();
    default: return *value == -HUGE_VAL ? x : Val();
  }
}

// Whether `x` is surely not negative, as a variance plus an epsilon is.
bool is_nonnegative(Expr x, int depth = 2 * kMostSteps) {
  x = skip_views(x);
  if (const std::optional<double> value = uniform_value(x)) return *value >= 0;
  if (const auto* dims = x.as<op::DimValue>())
    return std::ranges::all_of(dims->elements, [](const Dim& dim) { return dim.range().min >= 0; });
  if (x.is(Fn::kAbs) || x.is(Fn::kExp) || (x.is(Fn::kMul) && x[0] == x[1])) return is_float(x.dtype());
  if (depth == 0 || !is_float(x.dtype())) return false;
  if (x.is(Fn::kCast) || reduced_by(x, Fn::kAdd)) return is_nonnegative(x[0], depth - 1);
  // A fork costs more of the depth, which keeps the search short.
  const auto holds_for = [&](int operand) { return is_nonnegative(x[operand], depth - 2); };
  if (x.is(Fn::kMax)) return holds_for(1) || holds_for(0);
  return (x.is(Fn::kAdd) || x.is(Fn::kMul) || x.is(Fn::kDiv)) && holds_for(1) && holds_for(0);
}

// The power 0.5 or -0.5 as kSqrt or kRsqrt. Unlike a root, a power treats -inf as +inf, and -0 as +0.
Val as_root(Fn root, Val x) {
  if (is_nonnegative(x)) return apply(root, {x});
  const Val is_lowest =
      add_simplified(op::Map{Fn::kEqual, DType::kBool}, {x, filled(x, -HUGE_VAL, x.dtype())});
  return apply(Fn::kAbs, {apply(root, {apply(Fn::kSelect, {is_lowest, filled(x, HUGE_VAL, x.dtype()), x})})});
}

Val simplify_power(Val x, Val exponent) {
  const std::optional<double> power = uniform_value(exponent);
  if (power == 1) return x;
  if (power == 2) return apply(Fn::kMul, {x, x});
  if (power == 3) return apply(Fn::kMul, {apply(Fn::kMul, {x, x}), x});
  if (!is_float(x.dtype())) return {};
  if (power == 0.5) return as_root(Fn::kSqrt, x);
  if (power == -0.5) return as_root(Fn::kRsqrt, x);
  return power == -1 ? apply(Fn::kDiv, {filled(x, 1, x.dtype()), x}) : Val();
}

bool holds_every_value(DType wide, DType narrow) {
  if (narrow == DType::kBool) return true;
  return size_of(wide) > size_of(narrow) && is_float(wide) == is_float(narrow) &&
         (is_unsigned(narrow) || !is_unsigned(wide));
}

Val simplify_cast(Val x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!x.node().is_map(Fn::kCast) || !holds_every_value(x.dtype(), x.operand(0).dtype())) return {};
  return add_simplified(op::Map{Fn::kCast, dtype}, {x.operand(0)});
}

Val simplify_select(Val condition, Val a, Val b) {
  if (const std::optional<double> known = uniform_value(condition)) return *known != 0 ? a : b;
  if (a == b) return a;
  return condition.node().is_map(Fn::kNot) ? apply(Fn::kSelect, {condition.operand(0), b, a}) : Val();
}

// Decides a < b + slack from the bounds of two sequences.
Val compare_sequences(Val a, Val b, int64_t slack) {
  const std::optional<Sequence> left = as_sequence(a);
  const std::optional<Sequence> right = left ? as_sequence(b) : std::nullopt;
  if (!right) return {};
  const auto [left_least, left_greatest] = left->bounds(a.shape());
  const auto [right_least, right_greatest] = right->bounds(b.shape());
  if (surely_at_most(left_greatest + 1, right_least + slack)) return filled(a, 1, DType::kBool);
  return surely_at_most(right_greatest + slack, left_least) ? filled(a, 0, DType::kBool) : Val();
}

}  // namespace

Val simplify_map(const op::Map& op, std::span<const Val> operands) {
  const Val a = operands.front();
  const Val b = operands.back();
  switch (op.fn) {
    case Fn::kAdd:
    case Fn::kMul:
    case Fn::kAnd:
    case Fn::kOr:
    case Fn::kXor:
    case Fn::kMin:
    case Fn::kMax: {
      const Val simpler = with_constant(op.fn, a, b);
      return simpler ? simpler : with_constant(op.fn, b, a);
    }
    case Fn::kSub: return fixed_uniform_value(b) == 0 ? a : Val();
    case Fn::kDiv: return fixed_uniform_value(b) == 1 ? a : Val();
    case Fn::kPow: return simplify_power(a, b);
    case Fn::kNot:
      if (op.dtype == DType::kBool && uniform_value(a)) return filled(a, 1 - *uniform_value(a), op.dtype);
      [[fallthrough]];
    case Fn::kNeg: return a.node().is_map(op.fn) ? a.operand(0) : Val();
    case Fn::kLess: return compare_sequences(a, b, 0);
    case Fn::kLessEqual: return compare_sequences(a, b, 1);
    case Fn::kSelect: return simplify_select(a, operands[1], b);
    case Fn::kCast: return simplify_cast(a, op.dtype);
    default: return {};
  }
}

Val simplify_division(Val a, Val b) {
  if (!is_float(a.dtype())) return {};
  if (b.node().is_map(Fn::kSqrt) && uniform_value(a) == 1) return apply(Fn::kRsqrt, {b.operand(0)});
  const std::optional<double> divisor = uniform_value(b);
  if (!divisor) return {};
  const double reciprocal = rounded(1 / *divisor, a.dtype());
  // A 16-bit reciprocal is too coarse unless it is exact.
  const bool is_precise =
      size_of(a.dtype()) < 4 ? reciprocal * *divisor == 1 : std::isnormal(static_cast<float>(reciprocal));
  return is_precise ? apply(Fn::kMul, {a, filled(a, reciprocal, a.dtype())}) : Val();
}

}  // namespace castiron
