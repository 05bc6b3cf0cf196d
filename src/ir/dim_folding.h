#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/ops.h"

namespace castiron {

/// The elements of `op`'s result as formulas, given those of its operands; none if formulas cannot say it.
/// This is what makes Shape-Gather-Concat-Reshape chains vanish. `op`'s attributes hold no symbols.
std::optional<std::vector<Dim>> apply_to_dims(const Op& op, std::span<const op::DimValue> operands,
                                              const TensorType& result);

}  // namespace castiron
