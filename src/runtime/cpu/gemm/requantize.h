// From the int32 accumulators of an 8-bit GEMM to what is stored, while they are in the first-level cache.
#pragma once

#include <cpu_kernels_generated.h>

#include <optional>

#include "base/dtype.h"
#include "runtime/cpu/gemm/micro_kernels.h"

namespace castiron::cpu {

/// The constants of each column of a result. In a plan they are four arrays of `columns` + kPanelWidth
/// elements: the offsets, the offsets for activations to which 128 was added, the scales and the biases.
struct ColumnTable {
  static constexpr int64_t kArrays = 4;

  const int32_t* offsets = nullptr;
  const float* scales = nullptr;
  const float* biases = nullptr;

  ColumnTable from(int64_t column) const { return {offsets + column, scales + column, biases + column}; }
};

/// The numbers of a format::Requantize.
struct Requantization {
  ColumnTable table;
  std::optional<format::Rounding> rounding;
  float addend_scale = 1;
  int32_t zero_point = 0;
};

/// Writes (sum + offset) * scale + bias + addend * `addend_scale`, within the bounds of `finish`. For a
/// result of 8 bits those must keep it within its range. `accumulators` has whole panels, and starts at
/// `column` of the table. The pointers and strides of `finish` are to the types that the function was found
/// for.
using Requantizer = void (*)(const Matrix& accumulators, const Requantization& numbers, int64_t column,
                             const Finish& finish, Extent extent);

/// See format::Requantize. Null if there is none for these types.
Requantizer find_requantizer(bool rounds, std::optional<DType> addend, DType result);

}  // namespace castiron::cpu
