// Norms that GEMMs take over; see fusion/spans/folded_norms.cpp. Four neighbouring lanes hold a row between
// them, and all of a warp calls these functions.
#pragma once

#include "common.cuh"

/// Of a row, or of some of its columns.
struct RowSums {
  float sum = 0, squares = 0;

  DEVICE void add(float value) {
    sum += value;
    squares = fmaf(value, value, squares);
  }

  template <int kLanes = 4>
  DEVICE void add_over_lanes() {
    UNROLL for (int bit = 1; bit < kLanes; bit *= 2) {
      sum += __shfl_xor_sync(~0U, sum, bit);
      squares += __shfl_xor_sync(~0U, squares, bit);
    }
  }
};

struct RowNorm {
  float mean, scale;
};

/// A lane's share of the parts of a row's sums. E has kNormParts, kNormColumns, kIsCentred and epsilon().
template <class E>
struct RowParts {
  static constexpr int kWidth = E::kNormParts % 8 == 0 ? 2 : 1;
  static constexpr int kLoads = E::kNormParts > 0 ? (E::kNormParts + 4 * kWidth - 1) / (4 * kWidth) : 1;

  Pack<float, 2 * kWidth> loaded[kLoads];

  DEVICE void load(const float* parts) {
    UNROLL for (int i = 0; i < kLoads; ++i) {
      const int part = (4 * i + threadIdx.x % 4) * kWidth;
      loaded[i] = {};
      if (part < E::kNormParts) loaded[i] = load_pack<2 * kWidth>(parts + 2 * part);
    }
  }
};

template <class E>
DEVICE RowNorm norm_of_sums(const RowSums& row) {
  const float mean = E::kIsCentred ? row.sum * (1.0F / E::kNormColumns) : 0;
  // Sixteen bits resolve a row only to this part of its mean. A smaller deviation is the rounding of the
  // sums, and must not be scaled up.
  constexpr float kResolution = 1.0F / 2048;
  const float variance = fabsf(row.squares * (1.0F / E::kNormColumns) - mean * mean);
  return {mean, rsqrtf(variance + mean * mean * (kResolution * kResolution) + E::epsilon())};
}

template <class E>
DEVICE RowNorm norm_of_row(const RowParts<E>& parts) {
  RowSums row;
  UNROLL for (const auto& sums : parts.loaded) {
    UNROLL for (int i = 0; i < RowParts<E>::kWidth; ++i) {
      row.sum += sums[2 * i];
      row.squares += sums[2 * i + 1];
    }
  }
  row.add_over_lanes();
  return norm_of_sums<E>(row);
}
