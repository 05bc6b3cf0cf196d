// The one layout of a GEMM's right-hand matrix, for every instruction set.
#pragma once

#include "runtime/cpu/copy.h"

namespace castiron::cpu {

/// A panel is this many columns, row after row: one cache line for each step along K.
constexpr int64_t kPanelWidth = 16;

struct Panels {
  const float* data = nullptr;
  int64_t stride = 0;  ///< From one panel to the next, in elements.

  /// The part from `row` and `column` on. Only from a panel's first column does it reach into further panels.
  Panels from(int64_t row, int64_t column) const {
    return {data + column / kPanelWidth * stride + row * kPanelWidth + column % kPanelWidth, stride};
  }
};

/// How many elements the panels of a matrix take.
inline int64_t packed_size(Extent extent) {
  return extent.rows * ((extent.columns + kPanelWidth - 1) / kPanelWidth) * kPanelWidth;
}

/// Writes a matrix as panels that lie `panel_stride` apart, and fills the last one up with zeros.
void pack_panels(float* to, int64_t panel_stride, const float* from, Strides strides, Extent extent);

/// The same with no gaps between the panels.
inline Panels pack_panels(float* to, const float* from, Strides strides, Extent extent) {
  pack_panels(to, extent.rows * kPanelWidth, from, strides, extent);
  return {to, extent.rows * kPanelWidth};
}

}  // namespace castiron::cpu
