#include "ir/dim_folding.h"

#include <algorithm>
#include <numeric>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"

namespace castiron {
namespace {

using Dims = std::vector<Dim>;

Dim truncating_div(const Dim& a, const Dim& b) {
  const auto sign = [](const Dim& x) { return x.range().min >= 0 ? Dim(1) : 1 - 2 * is_less(x, 0); };
  return sign(a) * sign(b) * floor_div(max(a, -a), max(b, -b));
}

std::optional<Dim> apply_fn(Fn fn, DType from, DType to, std::span<const Dim> x) {
  const bool logical = from == DType::kBool;
  switch (fn) {
    case Fn::kNeg: return -x[0];
    case Fn::kAbs: return max(x[0], -x[0]);
    case Fn::kSign: return min(max(x[0], -1), 1);
    case Fn::kAdd: return x[0] + x[1];
    case Fn::kSub: return x[0] - x[1];
    case Fn::kMul: return x[0] * x[1];
    case Fn::kDiv: return truncating_div(x[0], x[1]);
    case Fn::kRem:
      if (x[0].range().min >= 0 && x[1].range().min >= 0) return floor_mod(x[0], x[1]);
      return (x[0] - truncating_div(x[0], x[1]) * x[1]) * (1 - is_equal(x[1], 0));
    case Fn::kMin: return min(x[0], x[1]);
    case Fn::kMax: return max(x[0], x[1]);
    case Fn::kEqual: return is_equal(x[0], x[1]);
    case Fn::kLess: return is_less(x[0], x[1]);
    case Fn::kLessEqual: return 1 - is_less(x[1], x[0]);
    case Fn::kNot: return logical ? 1 - x[0] : -1 - x[0];
    case Fn::kAnd: return logical ? std::optional(min(x[0], x[1])) : std::nullopt;
    case Fn::kOr: return logical ? std::optional(max(x[0], x[1])) : std::nullopt;
    case Fn::kXor: return logical ? std::optional(1 - is_equal(x[0], x[1])) : std::nullopt;
    case Fn::kSelect: return select(x[0], x[1], x[2]);
    case Fn::kCast: return to == DType::kBool ? 1 - is_equal(x[0], 0) : x[0];
    default: return std::nullopt;
  }
}

// Formulas do not wrap, so a narrow type must hold the whole range. Extents that exporters keep in int32 are
// taken to fit: their own framework needs that too.
bool fits(const Dim& dim, DType dtype) {
  if (dtype == DType::kI64 || dtype == DType::kBool || (dtype == DType::kI32 && !dim.is_constant()))
    return true;
  return dim.range().min >= to_ints(lowest_value(dtype))[0] &&
         dim.range().max <= to_ints(highest_value(dtype))[0];
}

std::optional<Dims> map_dims(const op::Map& map, std::span<const op::DimValue> operands) {
  Dims result;
  for (size_t i = 0; i < operands[0].elements.size(); ++i) {
    Dims arguments;
    for (const op::DimValue& operand : operands) arguments.push_back(operand.elements[i]);
    const std::optional<Dim> element = apply_fn(map.fn, operands.back().dtype, map.dtype, arguments);
    if (!element || !fits(*element, map.dtype)) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

std::optional<Dims> reduce_dims(Fn fn, const op::DimValue& operand) {
  if (operand.elements.empty()) return std::nullopt;
  Dim total = operand.elements[0];
  for (size_t i = 1; i < operand.elements.size(); ++i) {
    total = apply_fn(fn, operand.dtype, operand.dtype, Dims{total, operand.elements[i]}).value();
  }
  return fits(total, operand.dtype) ? std::optional(Dims{total}) : std::nullopt;
}

// Runs a node that only moves elements on their positions in one list. Later operands are indices.
std::optional<Dims> move_dims(const Op& op, std::span<const op::DimValue> operands, size_t moved_count,
                              const TensorType& result) {
  Dims pool;
  std::vector<Tensor> tensors;
  for (const op::DimValue& operand : operands) {
    std::optional<std::vector<int64_t>> numbers = static_shape(operand.elements);
    if (tensors.size() < moved_count) {
      numbers.emplace(operand.elements.size());
      std::iota(numbers->begin(), numbers->end(), std::ssize(pool));
      pool.insert(pool.end(), operand.elements.begin(), operand.elements.end());
    }
    if (!numbers) return std::nullopt;
    tensors.push_back(tensor_of_ints(*numbers, operand.shape));
  }
  Dims moved;
  for (const int64_t position : to_ints(move_elements(op, tensors, static_shape(result.shape).value(), {}))) {
    moved.push_back(pool[position]);
  }
  return moved;
}

}  // namespace

std::optional<Dims> apply_to_dims(const Op& op, std::span<const op::DimValue> operands,
                                  const TensorType& result) {
  using Result = std::optional<Dims>;
  const auto move = [&](size_t count) { return move_dims(op, operands, count, result); };
  return std::visit(Overloaded{
                        [&](const op::Map& map) { return map_dims(map, operands); },
                        [&](const op::Reduce& reduce) {
                          return product(result.shape) == 1 ? reduce_dims(reduce.fn, operands[0]) : Result();
                        },
                        [&](const op::Reshape&) { return Result(operands[0].elements); },
                        [&](const op::Transpose&) { return move(1); },
                        [&](const op::Broadcast&) { return move(1); },
                        [&](const op::Slice&) { return move(1); },
                        [&](const op::Pad&) { return move(2); },
                        [&](const op::Concat&) { return move(operands.size()); },
                        [&](const op::Gather&) { return move(1); },
                        [&](const op::Scatter& scatter) { return scatter.combine ? Result() : move(2); },
                        [](const auto&) { return Result(); },
                    },
                    op);
}

}  // namespace castiron
