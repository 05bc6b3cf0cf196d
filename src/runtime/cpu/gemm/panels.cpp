#include "runtime/cpu/gemm/panels.h"

#include <algorithm>
#include <cstring>

namespace castiron::cpu {

void pack_panels(float* to, int64_t panel_stride, const float* from, Strides strides, Extent extent) {
  int64_t column = 0;
  if (strides.column == 1) {
    // A few rows at a time, so that both sides are read and written in runs.
    constexpr int64_t kBand = 8;
    const int64_t whole = extent.columns / kPanelWidth;
    for (int64_t band = 0; band < extent.rows; band += kBand) {
      for (int64_t panel = 0; panel < whole; ++panel) {
        for (int64_t row = band; row < std::min(band + kBand, extent.rows); ++row) {
          std::memcpy(to + panel * panel_stride + row * kPanelWidth,
                      from + row * strides.row + panel * kPanelWidth, kPanelWidth * sizeof(float));
        }
      }
    }
    column = whole * kPanelWidth;
  }
  for (; column < extent.columns; column += kPanelWidth) {
    float* panel = to + column / kPanelWidth * panel_stride;
    const int64_t columns = std::min(kPanelWidth, extent.columns - column);
    if (columns < kPanelWidth) std::fill_n(panel, extent.rows * kPanelWidth, 0.0F);
    copy_matrix(panel, {kPanelWidth, 1}, from + column * strides.column, strides, {extent.rows, columns},
                sizeof(float));
  }
}

}  // namespace castiron::cpu
