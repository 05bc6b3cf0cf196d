#include "tools/files/sample_inputs.h"

#include <algorithm>
#include <random>

#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/lowerings/inputs.h"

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

std::vector<TensorInfo> at_shapes(std::vector<TensorInfo> inputs, std::vector<ShapeRange> shapes) {
  std::vector<DeclaredInput> declared;
  for (const TensorInfo& input : inputs) {
    std::vector<DeclaredAxis> axes;
    for (const Axis& axis : input.axes) axes.push_back({axis.min == axis.max ? axis.min : -1, axis.name});
    declared.push_back({input.name, input.dtype, std::move(axes)});
    for (ShapeRange& shape : shapes) shape.input = input.answers_to(shape.input) ? input.name : shape.input;
  }
  MatchedRanges matched = match_ranges(declared, shapes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!matched.of_inputs[i]) continue;
    const std::vector<int64_t>& shape = matched.of_inputs[i]->opt;
    if (shape.size() != inputs[i].axes.size())
      fail_invalid("input '{}' is given the shape {}, but it has {} axes; give a shape of that form",
                   inputs[i].name, shape_text(shape), inputs[i].axes.size());
    // Other inputs follow it on the axes that they share.
    for (int axis = 0; axis < count_of(shape); ++axis)
      matched.of_axes.try_emplace(axis_name(declared[i], axis), ShapeRange{.opt = {shape[axis]}});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int axis = 0; axis < count_of(inputs[i].axes); ++axis) {
      const auto named = matched.of_axes.find(axis_name(declared[i], axis));
      if (named != matched.of_axes.end())
        inputs[i].axes[axis].opt =
            matched.of_inputs[i] ? matched.of_inputs[i]->opt[axis] : named->second.opt[0];
      const Axis& own = inputs[i].axes[axis];
      if (own.opt < own.min || own.opt > own.max.value_or(own.opt)) {
        fail_invalid(
            "axis {} of input '{}' is given the extent {}, but the plan takes {}; choose another, or build "
            "the plan again",
            axis, inputs[i].name, own.opt,
            own.max == own.min ? fmt::format("only {}", own.min)
            : own.max          ? fmt::format("{} to {}", own.min, *own.max)
                               : fmt::format("{} or more", own.min));
      }
    }
  }
  return inputs;
}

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
