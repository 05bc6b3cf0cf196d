#include "compiler/legalize/key_spans.h"

#include <algorithm>
#include <cmath>

#include "base/key_span.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/indexing.h"
#include "fusion/loop_program.h"
#include "ir/math.h"
#include "passes/match.h"

namespace castiron {
namespace {

// A key is masked if its bias is at most kMasked, while another key's is above kVisible. The lowest float16
// counts. The -10000 of older models does not, since scores can make up for that.
constexpr double kMasked = -6e4;
constexpr double kVisible = -1e3;

constexpr int kDeepestFormula = 24;

// An integer constant that rises evenly along each axis, such as a folded Range.
std::optional<Dim> progression(const Weight& weight, const Index& index) {
  const Tensor tensor = weight.values();
  const std::vector<int64_t> values = to_ints(tensor);
  const auto is_huge = [](int64_t value) { return value < -kUnbounded || value > kUnbounded; };
  if (values.empty() || std::ranges::any_of(values, is_huge)) return std::nullopt;
  Dim formula = values[0];
  int64_t stride = 1;
  for (int axis = count_of(index) - 1; axis >= 0; stride *= tensor.shape()[axis--]) {
    const int64_t extent = tensor.shape()[axis];
    const int64_t step = extent > 1 ? values[stride] - values[0] : 0;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (i / stride % extent > 0 && values[i] - values[i - stride] != step) return std::nullopt;
    }
    formula = formula + index[axis] * step;
  }
  return formula;
}

// Reads a mask as inequalities on the positions of a query and a key.
class Inequalities {
 public:
  explicit Inequalities(const Graph& graph) : graph_(graph) {}

  /// Formulas that are all at least 0 exactly where the mask has the wanted value.
  Shape margins;

  bool add(Expr mask, const Index& index, bool wanted, int depth = kDeepestFormula) {
    if (depth == 0) return false;
    if (const std::optional<double> value = uniform_value(mask)) return (*value != 0) == wanted;
    if (mask.node().is_view())
      return add(mask[0], operand_index(graph_, mask.node(), index), wanted, depth - 1);
    if (mask.is(Fn::kNot)) return add(mask[0], index, !wanted, depth - 1);
    if (mask.is(wanted ? Fn::kAnd : Fn::kOr))
      return add(mask[0], index, wanted, depth - 1) && add(mask[1], index, wanted, depth - 1);
    if (!mask.is(Fn::kLess) && !mask.is(Fn::kLessEqual)) return false;
    const Expr lower = mask[wanted ? 0 : 1];
    const bool is_distance = lower.is(Fn::kAbs);
    const std::optional<Dim> low = formula_of(is_distance ? lower[0] : lower, index, depth);
    const std::optional<Dim> high = formula_of(mask[wanted ? 1 : 0], index, depth);
    if (!low || !high) return false;
    const int64_t gap = mask.is(Fn::kLess) == wanted ? 1 : 0;
    margins.push_back(*high - *low - gap);
    if (is_distance) margins.push_back(*high + *low - gap);
    return true;
  }

 private:
  std::optional<Dim> formula_of(Expr x, const Index& index, int depth) const {
    if (depth == 0 || (x.dtype() != DType::kI64 && x.dtype() != DType::kI32)) return std::nullopt;
    if (x.is<op::Iota>()) return index[0];
    if (const auto* constant = x.as<op::Constant>()) return progression(constant->weight, index);
    if (const auto* dims = x.as<op::DimValue>(); dims != nullptr && dims->elements.size() == 1)
      return dims->elements[0];
    if (x.node().is_view()) return formula_of(x[0], operand_index(graph_, x.node(), index), depth - 1);
    if (!x.is(Fn::kCast) && !x.is(Fn::kNeg) && !x.is(Fn::kAdd) && !x.is(Fn::kSub)) return std::nullopt;
    std::optional<Dim> first = formula_of(x[0], index, depth / 2);
    if (!first || x.is(Fn::kCast)) return first;
    if (x.is(Fn::kNeg)) return -*first;
    const std::optional<Dim> second = formula_of(x[1], index, depth / 2);
    if (!second) return std::nullopt;
    return x.is(Fn::kAdd) ? *first + *second : *first - *second;
  }

  const Graph& graph_;
};

// A query that has no visible key visits all, as the mask then decides their weights.
Val packed(Val first, Val end, Val keys, Val has_visible, Val is_plain) {
  constexpr auto kUnit = static_cast<double>(int64_t{1} << KeySpan::kCountBits);
  const Val masked = select(has_visible, first + (keys - end) * kUnit, scalar_like(first, 0));
  return masked + cast(~(has_visible & is_plain), DType::kI64) * (kUnit * kUnit);
}

// For a bias that selects 0 or a fill by comparisons of positions.
KeySpans solved(Val bias) {
  Builder& builder = bias.builder();
  Expr choice = bias;
  while (choice.is(Fn::kCast) && size_of(choice.dtype()) >= size_of(choice[0].dtype())) choice = choice[0];
  Index index;
  for (const Dim& extent : bias.shape()) index.push_back(builder.symbols().add_index(extent));
  const Dim query = index[2];
  const Dim key = index[3];
  for (; choice.node().is_view(); choice = choice[0])
    index = operand_index(builder.graph(), choice.node(), index);
  if (!choice.is(Fn::kSelect)) return {};
  const bool wanted = uniform_value(choice[1]) == 0;
  const double fill = uniform_value(choice[wanted ? 2 : 1]).value_or(0);
  Inequalities inequalities(builder.graph());
  if (uniform_value(choice[wanted ? 1 : 2]) != 0 || !(fill <= kMasked) ||
      !inequalities.add(choice[0], index, wanted))
    return {};

  const Val queries = iota(builder, bias.dim(2), 2, 4);
  const Val keys = builder.dim_value(bias.dim(3));
  Val first = queries * 0;
  Val end = first + keys;
  for (const Dim& margin : inequalities.margins) {
    const std::optional<Affine> by_key = as_affine(margin, key);
    const std::optional<Affine> by_query = by_key ? as_affine(by_key->base, query) : std::nullopt;
    if (!by_query || by_query->base.has_index() || by_query->stride.has_index() ||
        (by_key->stride != 1 && by_key->stride != -1))
      return {};
    const Val rest = queries * builder.dim_value(by_query->stride) + builder.dim_value(by_query->base);
    if (by_key->stride == 1) first = maximum(first, -rest);
    if (by_key->stride == -1) end = minimum(end, rest + 1);
  }
  first = minimum(first, keys);
  end = maximum(end, first);
  // Minus infinity leaves a key no weight even if all keys have it.
  const Val always = builder.scalar(1, DType::kBool);
  return {packed(first, end, keys, std::isinf(fill) ? always : less(first, end), always), std::isinf(fill)};
}

Val searched(Val bias) {
  Builder& builder = bias.builder();
  const Val keys = builder.dim_value(bias.dim(3));
  const Val key = cast(iota(builder, bias.dim(3), 3, 4), DType::kI32);
  const Val is_masked = less_equal(bias, kMasked);
  const auto along_keys = [](Fn fn, Val x) { return cast(reduce(fn, x, {3}), DType::kI64); };
  const Val first = along_keys(Fn::kMin, select(is_masked, cast(keys, DType::kI32), key));
  const Val end = maximum(along_keys(Fn::kMax, select(is_masked, scalar_like(key, 0), key + 1)), first);
  const Val zeros = along_keys(Fn::kAdd, cast(equal(bias, 0), DType::kI32));
  const Val largest = reduce(Fn::kMax, bias, {3});
  return packed(first, end, keys, less(kVisible, largest) | equal(largest, -HUGE_VAL),
                equal(zeros, end - first));
}

}  // namespace

KeySpans find_key_spans(Val bias) {
  // With few keys, a search would cost more than it could save.
  constexpr int64_t kFewestKeysToSearch = 257;
  Builder& builder = bias.builder();
  Shape shape = bias.node().is<op::Broadcast>() ? bias.operand(0).shape() : bias.shape();
  if (shape[3] == 1 || contains(shape, 0)) return {};
  // An extent that may turn out to be 1 does not say which position it has.
  shape[3] = bias.dim(3);
  if (shape[2] != 1) shape[2] = bias.dim(2);
  const Val mask = broadcast_unchecked(bias.node().is<op::Broadcast>() ? bias.operand(0) : bias, shape);
  KeySpans spans = solved(mask);
  // A bias that differs between heads is mostly one of positions, which masks nothing.
  if (!spans.words && shape[1] == 1 &&
      (builder.can_fold(mask) || shape[3].range().max >= kFewestKeysToSearch))
    spans.words = searched(mask);
  if (!spans.words || !builder.can_fold(spans.words)) return spans;

  spans.words = builder.fold(spans.words);
  const std::vector<int64_t> words = to_ints(builder.compute(spans.words));
  spans.suffice = std::ranges::all_of(words, [](int64_t word) { return KeySpan{word}.is_plain(); });
  const auto helps = [](int64_t word) {
    return KeySpan{word}.is_plain() || KeySpan{word}.masked_before() + KeySpan{word}.masked_behind() > 0;
  };
  return std::ranges::any_of(words, helps) ? spans : KeySpans();
}

}  // namespace castiron
