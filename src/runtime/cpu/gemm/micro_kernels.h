// The innermost loops of GEMMs, which keep a few rows of the result in registers.
#pragma once

#include <array>
#include <limits>

#include "runtime/cpu/gemm/panels.h"

namespace castiron::cpu {

/// The most rows and taps that a micro-kernel takes.
constexpr int64_t kBandRows = 6;
constexpr int64_t kMostTaps = 64;

/// Rows that lie `stride` elements apart. Null stands for none.
struct Matrix {
  const float* data = nullptr;
  int64_t stride = 0;
};

/// What becomes of the accumulators before they leave the registers.
struct Finish {
  float* result = nullptr;
  int64_t result_stride = 0;
  std::array<Matrix, 2> addends{};
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// While it works, a micro-kernel pulls the weights that come next into the cache. For each panel it starts
/// `distance` bytes past that panel's own, and advances by `step` bytes for every two rows of it.
struct Lookahead {
  int64_t distance = 0;
  int64_t step = 0;
};

struct ShortSums;

/// A band of rows times some panels.
struct Band {
  /// A row is `taps` runs of `size_k` elements. This has kBandRows places for each tap. A tap whose first is
  /// null is skipped.
  const float* const* runs = nullptr;
  int64_t taps = 0;
  int64_t size_k = 0;
  Panels weights;
  Lookahead lookahead;
  /// The accumulators so far.
  Matrix partial;
  bool backwards = false;  ///< Whether to start at the last columns; see Call.
  /// Where `weights` come from, for the micro-kernel that needs to know.
  const ShortSums* short_sums = nullptr;
};

using MicroKernel = void (*)(const Band& band, const Finish& finish, Extent extent);

/// For this processor's best instruction set.
MicroKernel find_micro_kernel();

}  // namespace castiron::cpu
