// SMLAL multiplies four int16 weights by one int16 activation, and adds the products to int32 accumulators.
#include "runtime/cpu/arm/int8_band.h"

namespace castiron::cpu::arm {
namespace {

// These two sign-extend one byte of each lane.
int16x8_t high_bytes(int16x8_t pairs) { return vshrq_n_s16(pairs, 8); }
int16x8_t low_bytes(int16x8_t pairs) { return high_bytes(vshlq_n_s16(pairs, 8)); }

template <int kRows>
class SmlalTile {
 public:
  static constexpr int64_t kQuadBytes = 8;

  [[gnu::always_inline]] void add_quad(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    // Eight columns at a time, as the widened weights of all 16 would not fit beside the accumulators.
    CASTIRON_UNROLLED for (int i = 0; i < kPanelVectors; i += 2) {
      const int16x8_t left = vreinterpretq_s16_s8(vld1q_s8(weights + i * kVectorBytes));
      const int16x8_t right = vreinterpretq_s16_s8(vld1q_s8(weights + (i + 1) * kVectorBytes));
      // The first two weights of each column's quad, and the last two.
      const int16x8_t first = vuzp1q_s16(left, right);
      const int16x8_t last = vuzp2q_s16(left, right);
      const std::array steps{low_bytes(first), low_bytes(last), high_bytes(first), high_bytes(last)};
      CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
        // Like `steps`, widened activations come in the order 0, 2, 1, 3.
        const int16x4_t quad = vreinterpret_s16_s8(vld1_s8(rows[row] + at));
        add_step<0>(row, i, steps[0], quad);
        add_step<1>(row, i, steps[1], quad);
        add_step<2>(row, i, steps[2], quad);
        add_step<3>(row, i, steps[3], quad);
      }
      // Keeping the activations for the other columns would push accumulators out of their registers.
      asm volatile("" ::: "memory");
    }
  }

  [[gnu::always_inline]] void add_pair(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    add_quad(rows, at, weights);
    add_quad(rows, at + kQuadBytes, weights + kPanelRowBytes);
  }

  int32x4_t sums(int row, int vector) const { return sums_[row][vector]; }

 private:
  template <int kLane>
  [[gnu::always_inline]] void add_step(int row, int vector, int16x8_t weights, int16x4_t quad) {
    sums_[row][vector] = vmlal_lane_s16(sums_[row][vector], vget_low_s16(weights), quad, kLane);
    sums_[row][vector + 1] = vmlal_high_lane_s16(sums_[row][vector + 1], weights, quad, kLane);
  }

  int32x4_t sums_[kRows][kPanelVectors]{};
};

}  // namespace

void multiply_by_smlal(const Band& band, const Finish& finish, Extent extent) {
  multiply_band<SmlalTile>(band, finish, extent);
}

}  // namespace castiron::cpu::arm
