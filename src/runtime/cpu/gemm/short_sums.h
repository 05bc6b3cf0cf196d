// AVX2 multiplies bytes with VPMADDUBSW, which adds two products in 16 bits and saturates. That is exact if
// the positive weights in a lane sum to at most 128, and the negative ones too. Trained weights are mostly
// small, so a lane can often take several rows of a panel before its sum must be widened to 32 bits. The few
// weights that would overflow it are spilled: moved to rows of their own, which are multiplied one by one.
//
// With a scale for each column, too many weights are large. But behind a ReLU, few activations are above 127.
// The short sums then take only the low seven bits, which doubles the limit, and the high bits are multiplied
// where there are any.
#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/gemm/micro_kernels.h"
#include "runtime/cpu/gemm/packed_weights.h"

namespace castiron::cpu {

/// Runs of rows start at the multiples of their length in each tap, so a block of K must start at one of
/// this.
constexpr int64_t kLongestShortSum = 8;

/// The longest block of K whose low bits can be taken apart.
constexpr int64_t kMostLowRows = 768;

/// Rows are numbered through all panels.
struct ShortSums {
  /// Without those that were spilled.
  PackedWeights weights;
  /// How many rows are summed in 16 bits.
  int64_t length;
  bool is_for_low_bits;
  /// For each row and one more: the number of the first spill from that row or a later one.
  std::vector<uint32_t> first_spills;
  /// For each spill, the row that it came from, and a row of quads.
  std::vector<uint32_t> spilled_from;
  Tensor spills;
};

/// From quads whose taps have `tap_rows` rows each. Nothing if widening the operands to 16 bits is faster.
/// `may_be_low` says that most activations could be under 128.
std::optional<ShortSums> plan_short_sums(const PackedWeights& weights, int64_t tap_rows, bool may_be_low);

/// Takes uint8 activations, and needs Band::short_sums. It is null but on AVX2.
MicroKernel find_short_sum_kernel();

}  // namespace castiron::cpu
