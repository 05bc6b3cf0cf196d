// The same arithmetic on the 16 columns of a panel, in loops that the compiler turns into vectors.
#pragma once

#include <array>
#include <span>

#include "base/block_matrix.h"

namespace castiron {

constexpr size_t kLaneCount = BlockLayout::kPanelColumns;
using Lanes = std::array<float, kLaneCount>;

/// `sum` plus each of `rows` times its factor.
inline Lanes add_multiples(Lanes sum, const float* factors, std::span<const Lanes> rows) {
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t lane = 0; lane < kLaneCount; ++lane) sum[lane] += factors[row] * rows[row][lane];
  }
  return sum;
}

}  // namespace castiron
