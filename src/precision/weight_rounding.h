#pragma once

#include <optional>

#include "passes/weight_matrices.h"
#include "precision/error_feedback.h"

namespace castiron {

/// Rounds float weights to blocks. Each block gets the scale, among a few, with the least squared error, and
/// each weight the nearest code, after any `feedback` has moved it. None if a weight is not finite.
std::optional<BlockMatrix> round_weights(const WeightMatrix& matrix, WeightFormat format,
                                         const ErrorFeedback* feedback = nullptr);

}  // namespace castiron
