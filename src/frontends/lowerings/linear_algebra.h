#pragma once

#include <string_view>

#include "ir/math.h"

namespace castiron {

/// NumPy's einsum(). Operands are contracted from left to right, each pair as one matrix product.
Val einsum(std::string_view equation, const std::vector<Val>& operands);

/// The determinants of the square matrices in the last two axes.
Val determinant(Val x);

}  // namespace castiron
