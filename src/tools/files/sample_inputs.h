#pragma once

#include <map>
#include <span>
#include <string>

#include "castiron/compiler.h"
#include "castiron/runtime.h"

namespace castiron {

using NamedTensors = std::map<std::string, Tensor>;

/// `fed`, with seeded data for each of `inputs` that it lacks.
///
/// A dynamic axis takes the extent of a fed axis of the same name, or else the one tuned for. Floats are
/// uniform in [-1, 1), because hardware runs zeros faster than real data. Indices cover their valid range,
/// and 8-bit integers their type's. Other integers and bools are 1, which suits masks, counts and sizes.
NamedTensors with_sample_inputs(std::span<const TensorInfo> inputs, NamedTensors fed);

/// The inputs of a plan as if it were tuned for `shapes`, which name inputs or axes as they do in a build.
std::vector<TensorInfo> at_shapes(std::vector<TensorInfo> inputs, std::vector<ShapeRange> shapes);

}  // namespace castiron
