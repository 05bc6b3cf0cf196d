#include "base/recipe.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Kind = Recipe::Kind;
using Step = Recipe::Step;

bool view_fits(const Step& step) {
  if (step.numbers.size() != step.shape.size() + 1) return false;
  if (contains(step.shape, 0)) return true;
  // Doubles are exact for every tensor that fits in memory, and cannot overflow.
  auto least = static_cast<double>(step.numbers.back());
  double greatest = least;
  for (size_t axis = 0; axis < step.shape.size(); ++axis) {
    const double reach = static_cast<double>(step.shape[axis] - 1) * static_cast<double>(step.numbers[axis]);
    (reach < 0 ? least : greatest) += reach;
  }
  return least >= 0 && greatest < static_cast<double>(step.operands[0].size());
}

bool map_fits(const Step& step) {
  if (static_cast<int>(step.fn) >= kFnCount || count_of(step.operands) != arity(step.fn)) return false;
  const DType first = step.operands.front().dtype();
  const DType last = step.operands.back().dtype();
  if (!accepts(step.fn, last) ||
      !std::ranges::all_of(step.operands, [&](const Recipe& each) { return each.shape() == step.shape; }))
    return false;
  switch (step.fn) {
    case Fn::kCast: return true;
    case Fn::kNarrow: return false;
    case Fn::kBitcast: return size_of(first) == size_of(step.dtype);
    case Fn::kSaturate: return is_8_bit_integer(step.dtype);
    case Fn::kSelect: return first == DType::kBool && step.operands[1].dtype() == last && last == step.dtype;
    default: return first == last && step.dtype == (gives_bool(step.fn) ? DType::kBool : first);
  }
}

// Whether the operands have the result's type, and its shape on all axes but one.
bool agree_off_axis(const Step& step) {
  if (step.numbers.size() != 1 || step.numbers[0] < 0 || step.numbers[0] >= std::ssize(step.shape))
    return false;
  return std::ranges::all_of(step.operands, [&](const Recipe& each) {
    Recipe::Extents shape = each.shape();
    if (shape.size() == step.shape.size()) shape[step.numbers[0]] = step.shape[step.numbers[0]];
    return shape == step.shape && each.dtype() == step.dtype;
  });
}

bool concat_fits(const Step& step) {
  if (!agree_off_axis(step)) return false;
  int64_t left = step.shape[step.numbers[0]];
  for (const Recipe& each : step.operands) left = std::max<int64_t>(left - each.shape()[step.numbers[0]], -1);
  return left == 0;
}

bool rearrangement_fits(const Step& step) {
  const auto is_table = [](const Step& table, DType dtype) {
    return table.kind == Kind::kValues && !table.named && table.dtype == dtype && table.shape.size() == 2;
  };
  if (step.operands.size() != 3 || step.operands[0].dtype() != step.dtype) return false;
  const Step& patterns = step.operands[1].step();
  const Step& blocks = step.operands[2].step();
  if (!is_table(patterns, DType::kI32) || !is_table(blocks, DType::kI64) || patterns.values.size() == 0 ||
      blocks.shape != Recipe::Extents{ceil_div(element_count(step.shape), patterns.shape[1]), 2})
    return false;
  std::vector<int64_t> reaches;
  for (int64_t first = 0; first < patterns.values.size(); first += patterns.shape[1])
    reaches.push_back(std::ranges::max(patterns.values.values<int32_t>().subspan(first, patterns.shape[1])));
  const std::span<const int64_t> numbers = blocks.values.values<int64_t>();
  for (size_t i = 0; i < numbers.size(); i += 2) {
    if (numbers[i] < 0 || numbers[i + 1] < 0 || numbers[i + 1] >= std::ssize(reaches) ||
        numbers[i] >= step.operands[0].size() - reaches[numbers[i + 1]])
      return false;
  }
  return true;
}

bool fits(const Step& step) {
  if (static_cast<int>(step.dtype) >= kDTypeCount || step.operands.empty() != (step.kind == Kind::kValues))
    return false;
  const bool is_unary = step.operands.size() == 1 && step.operands[0].dtype() == step.dtype;
  switch (step.kind) {
    case Kind::kValues: return step.values.dtype() == step.dtype && step.values.shape() == step.shape;
    case Kind::kView: return is_unary && view_fits(step);
    case Kind::kMap: return map_fits(step);
    case Kind::kConcat: return concat_fits(step);
    case Kind::kReduce:
      return is_unary && is_float(step.dtype) && agree_off_axis(step) && step.shape[step.numbers[0]] == 1 &&
             contains(std::array{Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax}, step.fn);
    case Kind::kRearrange: return rearrangement_fits(step);
    case Kind::kWithin: return is_unary && is_float(step.dtype) && step.operands[0].shape() == step.shape;
  }
  return false;
}

uint64_t key_of(const Step& step) {
  uint64_t key = step.named ? hash_bytes(std::as_bytes(std::span(step.named->name)))
                            : hash_combine(hash_bytes(bytes_of(step.values)), 1);
  for (const uint64_t part :
       {static_cast<uint64_t>(step.kind), static_cast<uint64_t>(step.dtype), static_cast<uint64_t>(step.fn),
        std::bit_cast<uint64_t>(step.limit), hash_bytes(std::as_bytes(std::span(step.shape))),
        hash_bytes(std::as_bytes(std::span(step.numbers)))})
    key = hash_combine(key, part);
  for (const Recipe& operand : step.operands) key = hash_combine(key, operand.key());
  return key;
}

Step step_for(Tensor values, std::shared_ptr<const NamedWeight> named) {
  Step step{.dtype = values.dtype(), .shape = values.shape(), .named = std::move(named)};
  step.values = std::move(values);
  return step;
}

}  // namespace

Recipe::Recipe(Tensor literal) : Recipe(step_for(std::move(literal), nullptr)) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is read and kept in one expression.
Recipe::Recipe(std::shared_ptr<const NamedWeight> weight) : Recipe(step_for(weight->values, weight)) {}

Recipe::Recipe(Step step) {
  element_count(step.shape);
  Node node;
  if (step.named) node.weights.push_back(step.named.get());
  for (const Recipe& operand : step.operands) {
    node.depth = std::max(node.depth, operand.depth() + 1);
    for (const NamedWeight* weight : operand.weights()) {
      if (!contains(node.weights, weight)) node.weights.push_back(weight);
    }
  }
  if (!fits(step) || node.depth > kDeepest) fail_invalid("a step that derives a weight is malformed");
  node.key = key_of(step);
  node.step = std::move(step);
  node_ = std::make_shared<const Node>(std::move(node));
}

int64_t Recipe::size() const { return element_count(shape()); }

bool Recipe::varies() const {
  return std::ranges::any_of(weights(), [](const NamedWeight* each) { return !each->is_fixed; });
}

void Recipe::fix() const {
  for (const NamedWeight* each : weights()) each->is_fixed = true;
}

}  // namespace castiron
