// This pass matches in the graph that it builds, so that a scale behind a norm does not match it again.
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// Statistics are often taken in a wider type, and are broadcast to meet the data.
Expr plain(Expr x) { return skip_float_casts(skip_broadcasts(skip_float_casts(x))); }

struct Mean {
  Expr of;
  std::vector<int> axes;

  bool operator==(const Mean&) const = default;
};

bool is_count(Expr divisor, const Dim& count) {
  const Expr converted = skip_views(divisor);
  const auto* dims = converted.is(Fn::kCast) ? skip_views(converted[0]).as<op::DimValue>() : nullptr;
  return dims != nullptr && dims->elements == Shape{count};
}

std::optional<Mean> as_mean(Expr x) {
  x = plain(x);
  const std::optional<WithConstant> scaled = as_scaled(x);
  if (!scaled && !x.is(Fn::kDiv)) return std::nullopt;
  const Expr sum = skip_float_casts(scaled ? scaled->operand : x[0]);
  if (!reduced_by(sum, Fn::kAdd)) return std::nullopt;
  const Mean mean{skip_float_casts(sum[0]), sum.as<op::Reduce>()->axes};
  Dim count = 1;
  for (const int axis : mean.axes) count = count * mean.of.shape()[axis];
  if (!scaled) return is_count(x[1], count) ? std::optional(mean) : std::nullopt;
  if (!count.is_constant()) return std::nullopt;
  // No tolerance here, or a division by n - 1 would pass.
  const double share = 1 / static_cast<double>(count.value());
  const bool divides_by_count = rounded(scaled->constant, x.dtype()) == rounded(share, x.dtype());
  return divides_by_count ? std::optional(mean) : std::nullopt;
}

Expr squared(Expr x) { return x.is(Fn::kMul) && x[0] == x[1] ? skip_float_casts(x[0]) : Expr(); }

bool is_centered(Expr x, const Mean& mean) {
  return x.is(Fn::kSub) && skip_float_casts(x[0]) == mean.of && as_mean(x[1]) == mean;
}

// What a norm divides `data` by.
struct Deviation {
  Mean data;
  op::Normalize norm;
};

std::optional<Deviation> as_variance(Expr x) {
  if (const std::optional<Mean> mean = as_mean(x)) {
    const Expr root = squared(mean->of);
    if (!root) return std::nullopt;
    const Mean inner{root.is(Fn::kSub) ? skip_float_casts(root[0]) : root, mean->axes};
    const bool centered = is_centered(root, inner);
    return Deviation{centered ? inner : Mean{root, mean->axes}, {mean->axes, 0, centered}};
  }
  // The mean square less the squared mean, which may be kept from falling below zero.
  for (int side = 0; side < 2; ++side) {
    if (x.is(Fn::kMax) && uniform_value(x[side]) == 0) x = x[1 - side];
  }
  const std::optional<Mean> squares = x.is(Fn::kSub) ? as_mean(x[0]) : std::nullopt;
  if (!squares || !squared(squares->of) || !squared(x[1])) return std::nullopt;
  const Mean data{squared(squares->of), squares->axes};
  return as_mean(squared(x[1])) == data ? std::optional(Deviation{data, {data.axes, 0, true}}) : std::nullopt;
}

struct Factor {
  Expr value;
  bool divides = false;

  bool operator==(const Factor&) const = default;
};

std::optional<Deviation> as_deviation(const Factor& factor) {
  const Expr root = plain(factor.value);
  if (!root.is(factor.divides ? Fn::kSqrt : Fn::kRsqrt)) return std::nullopt;
  const Expr radicand = skip_float_casts(root[0]);
  const WithConstant variance = as_shifted(radicand).value_or(WithConstant{radicand, 0});
  std::optional<Deviation> deviation = as_variance(skip_float_casts(variance.operand));
  if (deviation) deviation->norm.epsilon = variance.constant;
  return variance.constant >= 0 ? deviation : std::nullopt;
}

// Splits a product, except for the factors that `is_atom`.
template <class IsAtom>
void factorize(Factor factor, const IsAtom& is_atom, std::vector<Factor>& factors, int depth = 3) {
  const Expr x = skip_broadcasts(factor.value);
  if (depth == 0 || is_atom(factor.value) || !(x.is(Fn::kMul) || x.is(Fn::kDiv)))
    return factors.push_back(factor);
  factorize({x[0], factor.divides}, is_atom, factors, depth - 1);
  factorize({x[1], factor.divides != x.is(Fn::kDiv)}, is_atom, factors, depth - 1);
}

std::vector<Deviation> deviations_in(Expr product) {
  std::vector<Factor> factors;
  factorize({product}, [](Expr) { return false; }, factors);
  std::vector<Deviation> found;
  for (const Factor& factor : factors) {
    if (std::optional<Deviation> deviation = as_deviation(factor)) found.push_back(*std::move(deviation));
  }
  return found;
}

// The other factors, if `product` has one that `is_numerator` and divides by the deviation.
template <class IsNumerator>
std::optional<std::vector<Factor>> scales_of(Expr product, const Deviation& deviation,
                                             const IsNumerator& is_numerator) {
  std::vector<Factor> factors;
  factorize({product}, is_numerator, factors);
  const auto remove_one = [&](const auto& matches) {
    const auto found = std::ranges::find_if(factors, matches);
    if (found == factors.end()) return false;
    factors.erase(found);
    return true;
  };
  const bool complete = remove_one([&](const Factor& f) { return !f.divides && is_numerator(f.value); }) &&
                        remove_one([&](const Factor& f) {
                          const std::optional<Deviation> other = as_deviation(f);
                          return other && other->data == deviation.data &&
                                 other->norm.epsilon == deviation.norm.epsilon &&
                                 other->norm.centered == deviation.norm.centered;
                        });
  return complete ? std::optional(factors) : std::nullopt;
}

Val emit_norm(Val root, const Deviation& deviation, const std::vector<Factor>& scales, Expr shift = {}) {
  Builder& builder = root.builder();
  std::vector<Expr> leaves{deviation.data.of, shift};
  for (const Factor& scale : scales) leaves.push_back(scale.value);
  add_sources(builder, root, leaves);
  const auto whole = [&](Expr x) { return broadcast_unchecked(Val(builder, x.id()), root.shape()); };
  Val y = normalize(cast(Val(builder, deviation.data.of.id()), root.dtype()), deviation.norm);
  y = broadcast_unchecked(y, root.shape());
  for (const Factor& scale : scales) y = map(scale.divides ? Fn::kDiv : Fn::kMul, y, whole(scale.value));
  return shift ? y + whole(shift) : y;
}

Val replace_product(Val root) {
  for (const Deviation& deviation : deviations_in(root)) {
    const auto is_numerator = [&](Expr x) {
      x = skip_float_casts(x);
      return deviation.norm.centered ? is_centered(x, deviation.data) : x == deviation.data.of;
    };
    if (const auto scales = scales_of(root, deviation, is_numerator))
      return emit_norm(root, deviation, *scales);
  }
  return {};
}

// TensorFlow's x * factor + (shift - mean * factor).
Val replace_sum(Val root, Expr scaled, Expr rest) {
  if (!rest.is(Fn::kSub) && !rest.is(Fn::kNeg)) return {};
  for (const Deviation& deviation : deviations_in(scaled)) {
    const auto scales =
        scales_of(scaled, deviation, [&](Expr x) { return skip_float_casts(x) == deviation.data.of; });
    const auto mean_scales = scales_of(rest[rest.is(Fn::kSub) ? 1 : 0], deviation,
                                       [&](Expr x) { return as_mean(x) == deviation.data; });
    const auto is_same = [](const Factor& a, const Factor& b) {
      return a.divides == b.divides && skip_broadcasts(a.value) == skip_broadcasts(b.value);
    };
    if (deviation.norm.centered && scales && mean_scales &&
        std::ranges::equal(*scales, *mean_scales, is_same))
      return emit_norm(root, deviation, *scales, rest.is(Fn::kSub) ? rest[0] : Expr());
  }
  return {};
}

// The composite widens its operand itself.
Val replace_casts(Val root) {
  const Expr wide = Expr(root)[0];
  const auto* norm = wide.node().as_composite<op::Normalize>();
  if (norm == nullptr || wide.dtype() != register_type(root.dtype()) || !is_float_cast(wide[0]) ||
      wide[0][0].dtype() != root.dtype()) {
    return {};
  }
  add_sources(root.builder(), wide.node());
  return normalize(Val(root.builder(), wide[0][0].id()), *norm);
}

Val replace_norm(Val root) {
  const Expr x = root;
  if (x.is(Fn::kCast)) return replace_casts(root);
  if (x.is(Fn::kMul) || x.is(Fn::kDiv)) return replace_product(root);
  for (int side = 0; side < 2 && x.is(Fn::kAdd); ++side) {
    if (const Val norm = replace_sum(root, x[side], skip_broadcasts(x[1 - side]))) return norm;
  }
  return {};
}

}  // namespace

std::optional<Graph> recognize_norms(const Graph& graph) {
  if (!has_node<op::Reduce>(graph) || !has_map(graph, {Fn::kSqrt, Fn::kRsqrt})) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!node.is<op::Map>() || !is_float(node.as<op::Map>()->dtype)) return Val();
    const Val copy = rewriter.builder().add(node.op, rewriter.operands(node));
    const Val norm = replace_norm(copy);
    return norm ? norm : copy;
  });
}

}  // namespace castiron
