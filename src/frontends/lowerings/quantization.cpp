#include "frontends/lowerings/quantization.h"

#include "frontends/lowerings/arithmetic.h"

namespace castiron {

Val without_zero_point(Val x, Val zero_point) {
  return zero_point ? cast(x, DType::kI32) - cast(zero_point, DType::kI32) : cast(x, DType::kI32);
}

Val dequantize(Val x, Val scale, Val zero_point) {
  Val steps = cast(x, DType::kF32);
  if (zero_point) steps = steps - cast(zero_point, DType::kF32);
  return steps * cast(scale, DType::kF32);
}

Val quantize_steps(Val steps, Val zero_point, std::pair<double, double> range, DType dtype) {
  Val level = map(Fn::kRound, cast(steps, DType::kF32));
  if (zero_point) level = level + cast(zero_point, DType::kF32);
  if (is_byte(dtype) && range.second - range.first == 255) return saturate(level, dtype);
  return cast(clamp(level, range.first, range.second), dtype);
}

}  // namespace castiron
