#include "tools/files/sample_inputs.h"

#include <algorithm>
#include <random>

#include "base/dtype.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Extents = std::map<std::string, int64_t>;

Extents fed_extents(std::span<const TensorInfo> inputs, const NamedTensors& fed) {
  Extents extents;
  for (const TensorInfo& input : inputs) {
    const auto found = fed.find(input.name);
    if (found == fed.end() || found->second.shape().size() != input.axes.size()) continue;
    for (size_t i = 0; i < input.axes.size(); ++i) {
      if (!input.axes[i].name.empty()) extents[input.axes[i].name] = found->second.shape()[i];
    }
  }
  return extents;
}

std::vector<int64_t> sample_shape(const TensorInfo& input, const Extents& fed) {
  std::vector<int64_t> shape;
  for (const Axis& axis : input.axes) {
    const auto found = fed.find(axis.name);
    shape.push_back(found != fed.end() && axis.max != axis.min ? found->second : axis.opt);
  }
  return shape;
}

Tensor sample_floats(std::vector<int64_t> shape, std::mt19937& random) {
  Tensor tensor(DType::kF32, std::move(shape));
  std::uniform_real_distribution<float> distribution(-1, 1);
  for (float& element : tensor.values<float>()) element = distribution(random);
  return tensor;
}

Tensor sample_integers(const TensorInfo& input, std::vector<int64_t> shape, std::mt19937& random) {
  int64_t lowest = 1;
  int64_t highest = 1;
  if (is_integer(input.dtype) && size_of(input.dtype) == 1) {
    lowest = to_ints(lowest_value(input.dtype)).front();
    highest = to_ints(highest_value(input.dtype)).front();
  }
  if (input.index_limit) {
    // A narrow type may not reach the end of the table.
    const double widest = to_doubles(highest_value(input.dtype)).front();
    lowest = 0;
    highest = static_cast<int64_t>(std::clamp(static_cast<double>(*input.index_limit - 1), 0.0, widest));
  }
  Tensor tensor(DType::kI64, std::move(shape));
  std::uniform_int_distribution<int64_t> distribution(lowest, highest);
  for (int64_t& element : tensor.values<int64_t>()) element = distribution(random);
  return tensor;
}

}  // namespace

NamedTensors with_sample_inputs(std::span<const TensorInfo> inputs, NamedTensors fed) {
  const Extents extents = fed_extents(inputs, fed);
  std::mt19937 random;
  for (const TensorInfo& input : inputs) {
    if (fed.contains(input.name)) continue;
    const std::vector<int64_t> shape = sample_shape(input, extents);
    const bool real = is_float(input.dtype) && !input.index_limit;
    fed[input.name] =
        converted(real ? sample_floats(shape, random) : sample_integers(input, shape, random), input.dtype);
  }
  return fed;
}

}  // namespace castiron
