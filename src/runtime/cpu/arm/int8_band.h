// The loops that Arm's 8-bit micro-kernels share. They take one panel at a time, whose six rows of 16 int32
// accumulators fill 24 of NEON's 32 registers.
//
// A kernel supplies a `Tile<kRows>`, which holds the accumulators, starts at zero, and has these members:
//
//   kQuadBytes                  The size of four activations.
//   add_quad(rows, at, weights) Multiplies the quad that starts `at` bytes into each row by a row of the
//   panel. add_pair(rows, at, weights) The same for two quads and two rows of the panel. sums(row, vector)
//   Four columns of the result.
#pragma once

#include <arm_neon.h>

#include <cstring>
#include <utility>

#include "runtime/cpu/arm/int8_kernels.h"
#include "runtime/cpu/unrolled.h"

namespace castiron::cpu::arm {

constexpr int kVectorBytes = 16;
constexpr int kPanelVectors = 4;
constexpr int kPanelRowBytes = kPanelVectors * kVectorBytes;

template <int kRows>
using Rows = std::array<const int8_t*, kRows>;

/// Four bytes, and then four zeros.
inline int8x8_t load_quad(const int8_t* from) {
  uint32_t quad = 0;
  std::memcpy(&quad, from, sizeof(quad));
  return vcreate_s8(quad);
}

template <template <int> class Tile, int kRows>
void multiply_panel(const Band& band, const Finish& finish, int64_t column) {
  constexpr int64_t kQuadBytes = Tile<kRows>::kQuadBytes;
  Tile<kRows> tile;
  const auto* weights = reinterpret_cast<const int8_t*>(band.weights.from(0, column).data);
  auto ahead = reinterpret_cast<uintptr_t>(weights) + band.lookahead.distance;
  const int64_t paired_bytes = band.size_k / 2 * 2 * kQuadBytes;
  for (int64_t tap = 0; tap < band.taps; ++tap) {
    const float* const* runs = band.runs + tap * kBandRows;
    if (runs[0] == nullptr) {
      weights += band.size_k * kPanelRowBytes;
      continue;
    }
    Rows<kRows> rows;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      rows[row] = reinterpret_cast<const int8_t*>(runs[row]);
    }
    for (int64_t at = 0; at < paired_bytes; at += 2 * kQuadBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      tile.add_pair(rows, at, weights);
      weights += 2 * kPanelRowBytes;
      ahead += band.lookahead.step;
    }
    if (band.size_k % 2 != 0) {
      tile.add_quad(rows, paired_bytes, weights);
      weights += kPanelRowBytes;
    }
  }

  // The stores below may alias anything, so these would be loaded again after each.
  const Matrix partial = band.partial;
  const int64_t stride = finish.result_stride;
  auto* result = reinterpret_cast<int32_t*>(finish.result) + column;
  CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
    CASTIRON_UNROLLED for (int i = 0; i < kPanelVectors; ++i) {
      int32x4_t sums = tile.sums(row, i);
      if (partial.data != nullptr) {
        const float* earlier = partial.data + row * partial.stride + column + 4 * i;
        sums = vaddq_s32(sums, vreinterpretq_s32_f32(vld1q_f32(earlier)));
      }
      vst1q_s32(result + row * stride + 4 * i, sums);
    }
  }
}

template <template <int> class Tile>
void multiply_band(const Band& band, const Finish& finish, Extent extent) {
  static constexpr auto kByHeight = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{multiply_panel<Tile, kIndex + 1>...};
  }(std::make_integer_sequence<int, kBandRows>());
  for (int64_t column = 0; column < extent.columns; column += kPanelWidth)
    kByHeight[extent.rows - 1](band, finish, column);
}

}  // namespace castiron::cpu::arm
