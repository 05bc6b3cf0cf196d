// Eight bits halve a layer's arithmetic and traffic. But its input must be converted, and it loses some
// fusions, so a small layer can be slower than in FP16. This finds those by timing.
#pragma once

#include "compiler/quantization/within_budget.h"

namespace castiron {

/// Tells the model's quantizer which layers to leave in floats on this target, and says so in a note.
///
/// A GPU times three plans at the shapes that they are tuned for, and takes the fastest: with all layers in 8
/// bits, with none, and with those whose kernels and conversions were faster in the first than in the second.
/// The result is cached like any timing. Where nothing can be timed, only layers that the target has no 8-bit
/// kernel for stay in floats.
void leave_slower_layers(const FloatModel& model, const Target& target, const LayerPrecisions& precisions,
                         const std::vector<TensorInfo>& inputs);

}  // namespace castiron
