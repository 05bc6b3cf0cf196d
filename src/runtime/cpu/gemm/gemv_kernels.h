// The innermost loops of a GEMM of few rows, which widen its weights in registers as they stream past.
#pragma once

#include <optional>

#include "base/block_matrix.h"

namespace castiron::cpu {

/// One matrix as panels of floats, or of blocks.
struct StoredPanels {
  const std::byte* data = nullptr;
  int64_t size_k = 0;
  DType dtype = DType::kF32;
  std::optional<BlockLayout> blocks;

  int64_t panel_bytes() const {
    return blocks ? blocks->panel_bytes()
                  : size_k * BlockLayout::kPanelColumns * static_cast<int64_t>(size_of(dtype));
  }
  /// The floats that prepare_row() writes.
  int64_t prepared_size() const { return blocks ? blocks->padded_k() + blocks->blocks() : size_k; }
};

/// Puts a row of A in the form that multiply_panel() takes.
void prepare_row(const StoredPanels& weights, const float* row, float* prepared);

/// Writes the 16 sums of each of `rows` prepared rows, which lie one after another, with panel number
/// `panel`. It fetches the next panel meanwhile.
using PanelProduct = void (*)(const StoredPanels& weights, int64_t panel, const float* prepared, int64_t rows,
                              float* sums, int64_t sums_stride);
PanelProduct find_panel_product(const StoredPanels& weights);

/// Writes `count` rows of a panel of blocks as floats, from row `first` on.
void widen_blocks(const StoredPanels& weights, int64_t panel, int64_t first, int64_t count, float* to);

}  // namespace castiron::cpu
