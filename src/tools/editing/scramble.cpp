#include <algorithm>
#include <cmath>
#include <random>

#include "base/dtype.h"
#include "base/tensor_ops.h"
#include "tools/editing/anonymize.h"

namespace castiron {

Tensor scrambled(const Tensor& tensor) {
  constexpr int64_t kLongestShape = 16;
  const DType dtype = tensor.dtype();
  if (!is_float(dtype) && !is_8_bit_integer(dtype) && tensor.size() <= kLongestShape) return tensor;
  std::vector<double> values = to_doubles(tensor);
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double bound = largest > 0 ? std::exp2(std::floor(std::log2(largest))) : is_float(dtype);
  const bool has_negative = std::ranges::any_of(values, [](double value) { return value < 0; });
  std::uniform_real_distribution<double> uniform(has_negative ? -bound : bound / 4, bound);
  std::mt19937_64 random(values.size());
  for (double& value : values)
    value = dtype == DType::kBool ? static_cast<double>(random() % 2) : uniform(random);
  return tensor_of_doubles(values, tensor.shape(), dtype);
}

}  // namespace castiron
