#pragma once

#include <unordered_map>

#include "runtime/cuda/segment.h"
#include "runtime/engine_state.h"
#include "runtime/registers.h"

namespace castiron::cuda {

/// Groups a variant's launches and device copies into segments, and gives each by its first step. In a loop,
/// launches whose arguments change with each iteration are kept apart from those that can replay a graph.
std::unordered_map<const fb::StepT*, Segment> find_segments(const detail::EngineState& engine,
                                                            const fb::VariantT& variant,
                                                            const Registers& registers);

}  // namespace castiron::cuda
