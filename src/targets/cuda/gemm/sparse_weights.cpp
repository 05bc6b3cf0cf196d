#include "targets/cuda/gemm/sparse_weights.h"

#include <array>
#include <cstring>

#include "base/numeric.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

constexpr int kRowBytes = kSparseStepBytes / 2;

// The places of the two elements to keep of four, ascending. Zeros make up the number.
template <class Bits>
std::array<int, 2> kept_places(const Bits* four) {
  // A float's sign does not count.
  constexpr int kMagnitude = sizeof(Bits) == 2 ? 0x7fff : 0xff;
  std::array<int, 2> places{};
  int kept = 0;
  for (int place = 0; place < 4 && kept < 2; ++place) {
    if ((four[place] & kMagnitude) != 0 || 4 - place == 2 - kept) places.at(kept++) = place;
  }
  return places;
}

// Adds the four bits for group number `group` of a row's step to a stage's metadata, as the PTX manual lays
// them out.
template <class Bits>
void set_metadata(std::span<uint32_t> words, int row, int group, uint32_t bits) {
  const int quad = row / 16 * 32 + row % 8 * 4;
  const int half = row / 8 % 2;
  if constexpr (sizeof(Bits) == 2) {
    words[quad + group / 4] |= bits << (16 * half + group % 4 * 4);
  } else {
    words[group / 16 * 2 * kSparseColumns + quad + group / 8 % 2 * 2 + half] |= bits << (group % 8 * 4);
  }
}

// `dense` is K-major, with `columns` lines.
template <class Bits>
Tensor compress(const Gemm& gemm, const Tensor& dense, int64_t columns) {
  constexpr int kStep = kSparseStepBytes / sizeof(Bits);
  constexpr int kChunk = kChunkBytes / sizeof(Bits);
  const int64_t pitch = dense.size() / columns;
  const int64_t steps = sparse_k_steps(gemm);
  // The second block of a cluster may lie beyond the last column.
  const int64_t tiles = round_up(ceil_div(gemm.n.value(), kSparseColumns), 2);
  Tensor result(DType::kU8, {tiles * steps * sparse_stage_bytes(gemm)});
  for (int64_t stage = 0; stage < tiles * steps; ++stage) {
    std::array<Bits, kSparseColumns * kStep / 2> values{};
    std::array<uint32_t, kSparseColumns * kStep / 32> metadata{};
    const int64_t first = stage % steps * kStep;
    for (int own = 0; own < kSparseColumns; ++own) {
      const int64_t column = stage / steps * kSparseColumns + own;
      const int row = own / 2 % 2 * 64 + own / 32 * 16 + own % 2 * 8 + own / 4 % 8;
      std::array<Bits, kStep> line{};
      if (column < columns && first < pitch) {
        std::memcpy(line.data(), dense.data() + (column * pitch + first) * sizeof(Bits),
                    std::min<int64_t>(kStep, pitch - first) * sizeof(Bits));
      }
      const int swizzle = row % 8 * kRowBytes / 128 * kChunk;
      for (int group = 0; group < kStep / 4; ++group) {
        const std::array<int, 2> places = kept_places(&line.at(4 * group));
        for (const int i : {0, 1})
          values.at(row * kStep / 2 + ((2 * group + i) ^ swizzle)) = line.at(4 * group + places.at(i));
        set_metadata<Bits>(metadata, row, group, places[0] | places[1] << 2);
      }
    }
    std::byte* const to = result.data() + stage * sparse_stage_bytes(gemm);
    std::memcpy(to, values.data(), sizeof(values));
    std::memcpy(to + sizeof(values), metadata.data(), sizeof(metadata));
  }
  return result;
}

}  // namespace

bool can_skip_zeros(const Gemm& gemm) {
  if (!gemm.region.is_sparse || !gemm.target.generation().has_sparse_mma() || !gemm.can_use_tensor_cores())
    return false;
  const int64_t channel_bytes = gemm.channels().value() * gemm.element_bytes();
  const bool uses_rows = gemm.matmul != nullptr && (gemm.matmul->norm || gemm.matmul->result_sums);
  return (gemm.element_bytes() == 2 || is_8_bit_integer(gemm.types.a)) && !uses_rows &&
         !gemm.has_added_zeros() && gemm.a_is_aligned() && channel_bytes >= kSparseStepBytes &&
         (gemm.taps() == 1 || channel_bytes % kSparseStepBytes == 0);
}

int64_t sparse_k_steps(const Gemm& gemm) {
  return ceil_div(gemm.k.value() * gemm.element_bytes(), kSparseStepBytes);
}

int sparse_stage_bytes(const Gemm& gemm) { return kSparseColumns * (kRowBytes + 16 / gemm.element_bytes()); }

Tensor sparse_weights(const Gemm& gemm) {
  const Tensor dense = packed_weights(gemm, {WeightLayout::Kind::kKMajor});
  return gemm.region.packed->get("sparse", [&] {
    return gemm.element_bytes() == 2 ? compress<uint16_t>(gemm, dense, packed_n(gemm))
                                     : compress<uint8_t>(gemm, dense, packed_n(gemm));
  });
}

}  // namespace castiron::cuda
