#include "frontends/lowerings/quantization.h"

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

std::vector<Val> operands_of(Val x, const QuantizationParameters& parameters) {
  std::vector<Val> operands{x, parameters.scale};
  if (parameters.zero_point) operands.push_back(parameters.zero_point);
  return operands;
}

// Operand number `index` with one element for each of a block's, or nothing if there is no such operand.
Val unblocked(const std::vector<Val>& operands, size_t index, const QuantizationParameters& parameters) {
  if (index >= operands.size()) return {};
  const Val blocks = operands[index];
  if (parameters.block == 1 || blocks.rank() == 0) return blocks;
  const int axis = parameters.axis;
  return slice(repeat_each(blocks, axis, parameters.block), axis, 0, operands[0].dim(axis));
}

}  // namespace

Val without_zero_point(Val x, Val zero_point) {
  return zero_point ? cast(x, DType::kI32) - cast(zero_point, DType::kI32) : cast(x, DType::kI32);
}

Val dequantize(Val x, const QuantizationParameters& parameters, DType dtype) {
  const auto define = [&](const std::vector<Val>& operands) {
    Val steps = cast(operands[0], DType::kF32);
    if (const Val zero = unblocked(operands, 2, parameters)) steps = steps - cast(zero, DType::kF32);
    return cast(steps * cast(unblocked(operands, 1, parameters), DType::kF32), dtype);
  };
  return composite(op::Dequantize{parameters.axis, parameters.block}, operands_of(x, parameters), define);
}

Rounding to_integers(std::pair<double, double> range, DType dtype) {
  return [=](Val scaled, Val zero_point) {
    Val level = map(Fn::kRound, cast(scaled, DType::kF32));
    if (zero_point) level = level + cast(zero_point, DType::kF32);
    if (is_8_bit_integer(dtype) && range.second - range.first == 255) return saturate(level, dtype);
    return cast(clamp(level, range.first, range.second), dtype);
  };
}

Val quantize(Val x, const QuantizationParameters& parameters, const Rounding& rounding) {
  const auto define = [&](const std::vector<Val>& operands) {
    return rounding(operands[0] / cast(unblocked(operands, 1, parameters), x.dtype()),
                    unblocked(operands, 2, parameters));
  };
  return composite(op::Quantize{parameters.axis, parameters.block}, operands_of(x, parameters), define);
}

}  // namespace castiron
