// SMMLA and USMMLA multiply two rows of eight activations by two columns of eight weights, and add the 2x2
// results to one vector. That is twice the work of an SDOT.
#include "runtime/cpu/arm/int8_band.h"

namespace castiron::cpu::arm {
namespace {

template <bool kIsSigned, int kRows>
class MmlaTile {
 public:
  static constexpr int64_t kQuadBytes = 4;

  // A quad that is left over has no partner in the weights, so both operands are filled up with zeros.
  [[gnu::always_inline]] void add_quad(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    const RowPairs pairs = load_rows([&](int row) { return load_quad(rows[row] + at); });
    CASTIRON_UNROLLED for (int i = 0; i < kColumnPairs; ++i) {
      const uint32x2_t quads = vreinterpret_u32_s8(vld1_s8(weights + i * 2 * kQuadBytes));
      add_columns(pairs, i, vreinterpretq_s8_u64(vmovl_u32(quads)));
    }
  }

  [[gnu::always_inline]] void add_pair(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    const RowPairs pairs = load_rows([&](int row) { return vld1_s8(rows[row] + at); });
    CASTIRON_UNROLLED for (int i = 0; i < kColumnPairs; ++i) {
      add_columns(pairs, i, vld1q_s8(weights + i * kVectorBytes));
    }
  }

  // An even row is in the low halves of the 2x2 blocks, and an odd one in the high halves.
  int32x4_t sums(int row, int vector) const {
    const int64x2_t left = vreinterpretq_s64_s32(blocks_[row / 2][2 * vector]);
    const int64x2_t right = vreinterpretq_s64_s32(blocks_[row / 2][2 * vector + 1]);
    return vreinterpretq_s32_s64(row % 2 == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
  }

 private:
  static constexpr int kRowPairs = (kRows + 1) / 2;
  static constexpr int kColumnPairs = kPanelWidth / 2;
  using RowPairs = std::array<int8x16_t, kRowPairs>;

  template <class Load>
  [[gnu::always_inline]] static RowPairs load_rows(const Load& load) {
    RowPairs pairs;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; row += 2) {
      pairs[row / 2] = vcombine_s8(load(row), row + 1 < kRows ? load(row + 1) : vdup_n_s8(0));
    }
    return pairs;
  }

  [[gnu::always_inline]] void add_columns(const RowPairs& pairs, int column_pair, int8x16_t columns) {
    CASTIRON_UNROLLED for (int i = 0; i < kRowPairs; ++i) {
      int32x4_t& block = blocks_[i][column_pair];
      block = kIsSigned ? vmmlaq_s32(block, pairs[i], columns)
                        : vusmmlaq_s32(block, vreinterpretq_u8_s8(pairs[i]), columns);
    }
  }

  int32x4_t blocks_[kRowPairs][kColumnPairs]{};
};

template <int kRows>
using SmmlaTile = MmlaTile<true, kRows>;
template <int kRows>
using UsmmlaTile = MmlaTile<false, kRows>;

}  // namespace

void multiply_by_smmla(const Band& band, const Finish& finish, Extent extent) {
  multiply_band<SmmlaTile>(band, finish, extent);
}

void multiply_by_usmmla(const Band& band, const Finish& finish, Extent extent) {
  multiply_band<UsmmlaTile>(band, finish, extent);
}

}  // namespace castiron::cpu::arm
