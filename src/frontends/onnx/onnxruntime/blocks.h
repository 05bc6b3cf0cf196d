#pragma once

#include "ir/math.h"

namespace castiron::onnx {

/// Rows of unsigned codes, packed into bytes lowest bits first, with a scale for each block of a row.
struct PackedRows {
  Val bytes, scales;
  /// Packed like the codes if it is uint8, with each row on whole bytes. If empty, the middle of the range.
  Val zero_points;
  int64_t bits = 4;
  int64_t block = 1;
};

/// The [rows, length] floats that they stand for, in the type of the scales.
Val dequantize_rows(const PackedRows& packed, const Dim& rows, const Dim& length);

}  // namespace castiron::onnx
