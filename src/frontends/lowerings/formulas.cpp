#include "frontends/lowerings/formulas.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"

namespace castiron {
namespace {

/// The denominator is not negative. A quotient that floating point has `rounded` lies between the same
/// whole numbers as the true one, but further arithmetic on it could cross one.
struct Fraction {
  Dim numerator;
  Dim denominator = 1;
  bool rounded = false;
};

using Fractions = std::vector<Fraction>;

constexpr int kDeepest = 12;
constexpr int64_t kFinestFraction = 256;

std::optional<Fraction> fraction_of(double value) {
  for (int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double numerator = value * static_cast<double>(denominator);
    if (std::abs(numerator) < 0x1p24 && numerator == std::floor(numerator))
      return Fraction{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

std::optional<Fraction> quotient(const Fraction& a, const Fraction& b) {
  if (b.numerator.range().min < 0 || b.numerator == 0) return std::nullopt;
  const bool exact =
      b.numerator.is_constant() && std::has_single_bit(static_cast<uint64_t>(b.numerator.value()));
  return Fraction{a.numerator * b.denominator, a.denominator * b.numerator, !exact};
}

std::optional<Fraction> apply(Fn fn, const Fraction& a, const Fraction& b) {
  if (fn == Fn::kCast) return a;
  if (fn == Fn::kFloor) return Fraction{floor_div(a.numerator, a.denominator)};
  if (fn == Fn::kCeil) return Fraction{ceil_div(a.numerator, a.denominator)};
  if (a.rounded || b.rounded) return std::nullopt;
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  const Dim common = a.denominator * b.denominator;
  switch (fn) {
    case Fn::kNeg: return Fraction{-a.numerator, a.denominator};
    case Fn::kAdd: return Fraction{left + right, common};
    case Fn::kSub: return Fraction{left - right, common};
    case Fn::kMin: return Fraction{min(left, right), common};
    case Fn::kMax: return Fraction{max(left, right), common};
    case Fn::kMul: return Fraction{a.numerator * b.numerator, common};
    case Fn::kDiv: return quotient(a, b);
    default: return std::nullopt;
  }
}

std::optional<Fractions> fractions_of(Val x, int depth);

std::optional<Fractions> mapped_fractions(Val x, const Node& node, int depth) {
  std::optional<Fractions> left = fractions_of(x.operand(0), depth + 1);
  if (!left || node.inputs.size() > 2) return std::nullopt;
  const std::optional<Fractions> right =
      node.inputs.size() == 2 ? fractions_of(x.operand(1), depth + 1) : left;
  if (!right) return std::nullopt;
  for (size_t i = 0; i < left->size(); ++i) {
    const std::optional<Fraction> result = apply(node.as<op::Map>()->fn, (*left)[i], (*right)[i]);
    if (!result) return std::nullopt;
    (*left)[i] = *result;
  }
  return left;
}

// Runs a node that only moves elements on their positions in one list.
std::optional<Fractions> moved_fractions(Val x, const Node& node, int depth) {
  Fractions pool;
  std::vector<Tensor> operands;
  for (const ValueId id : node.inputs) {
    const Val operand(x.builder(), id);
    if (!is_float(operand.dtype())) {
      const std::optional<Tensor> indices = x.builder().constant_of(operand);
      if (!indices) return std::nullopt;
      operands.push_back(*indices);
      continue;
    }
    const std::optional<Fractions> elements = fractions_of(operand, depth + 1);
    if (!elements) return std::nullopt;
    const std::span positions =
        operands.emplace_back(DType::kI64, *static_shape(operand.shape())).values<int64_t>();
    std::iota(positions.begin(), positions.end(), std::ssize(pool));
    pool.insert(pool.end(), elements->begin(), elements->end());
  }
  Fractions moved;
  for (const int64_t position : to_ints(move_elements(node.op, operands, *static_shape(x.shape()), {})))
    moved.push_back(pool[position]);
  return moved;
}

std::optional<Fractions> fractions_of(Val x, int depth) {
  const Dim count = product(x.shape());
  if (depth > kDeepest || !static_shape(x.shape()) || count.value() > Builder::kMostTracked)
    return std::nullopt;
  Fractions fractions;
  if (const std::optional<Shape> dims = x.builder().known_dims(x)) {
    for (const Dim& dim : *dims) fractions.push_back({dim});
    return fractions;
  }
  if (const std::optional<Tensor> constant = x.builder().constant_of(x)) {
    for (const double value : to_doubles(*constant)) {
      if (!fraction_of(value)) return std::nullopt;
      fractions.push_back(*fraction_of(value));
    }
    return fractions;
  }
  if (x.dtype() != DType::kF32 && x.dtype() != DType::kF64) return std::nullopt;
  const Node& node = x.node();
  if (node.is<op::Map>()) return mapped_fractions(x, node, depth);
  const bool fixed_slice = node.is<op::Slice>() && static_shape(node.as<op::Slice>()->starts);
  if (fixed_slice || node.is<op::Reshape, op::Transpose, op::Broadcast, op::Concat, op::Gather>())
    return moved_fractions(x, node, depth);
  return std::nullopt;
}

// The simple fraction p / q that a float32 stands for, if every product with a whole number has the same
// floor. One that is too small by over a quarter of its last place can round to just below a whole product.
std::optional<Fraction> intended_fraction(float scale) {
  for (int64_t denominator = 1; denominator <= kFinestFraction && scale < 0x1p16; ++denominator) {
    const double numerator = std::round(scale * static_cast<double>(denominator));
    const double exact = numerator / static_cast<double>(denominator);
    if (static_cast<float>(exact) == scale && scale >= exact * (1 - 0x1p-25))
      return Fraction{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

}  // namespace

Val cast_keeping_formulas(Val x, DType dtype) {
  const bool applies = is_float(x.dtype()) && (dtype == DType::kI64 || dtype == DType::kI32);
  const std::optional<Fractions> fractions =
      applies && !x.builder().is_constant(x) ? fractions_of(x, 0) : std::nullopt;
  if (!fractions) return cast(x, dtype);
  Shape dims;
  for (const auto& [numerator, denominator, rounded] : *fractions) {
    const Dim floor = floor_div(numerator, denominator);
    dims.push_back(select(is_less(numerator, 0), ceil_div(numerator, denominator), floor));
  }
  return reshape(x.builder().dim_values(dims, dtype), x.shape());
}

std::optional<Dim> whole_formula(Val x) {
  const std::optional<Fractions> fractions = fractions_of(x, 0);
  if (!fractions || fractions->size() != 1 || fractions->front().denominator != 1) return std::nullopt;
  return fractions->front().numerator;
}

Dim scaled_extent(const Dim& extent, Val scale) {
  Builder& builder = scale.builder();
  scale = cast(reshape(scale, {}), DType::kF32);
  if (const std::optional<Tensor> known = builder.constant_of(scale)) {
    const float factor = known->values<float>()[0];
    if (!std::isfinite(factor) || factor <= 0)
      fail_invalid("a scale must be a number above 0, not {}", factor);
    if (const std::optional<Fraction> simple = intended_fraction(factor))
      return floor_div(extent * simple->numerator, simple->denominator);
  }
  const Val size =
      cast_keeping_formulas(map(Fn::kFloor, builder.dim_value(extent, DType::kF32) * scale), DType::kI64);
  return builder.read_dims(size, {.name = "the scaled size", .opt = extent.opt()})[0];
}

}  // namespace castiron
