// SDOT multiplies the quads of four columns by one quad of activations, so it reads the panels as they are.
#include "runtime/cpu/arm/int8_band.h"

namespace castiron::cpu::arm {
namespace {

template <int kRows>
class SdotTile {
 public:
  static constexpr int64_t kQuadBytes = 4;

  [[gnu::always_inline]] void add_quad(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    std::array<int8x16_t, kPanelVectors> columns;
    CASTIRON_UNROLLED for (int i = 0; i < kPanelVectors; ++i) columns[i] =
        vld1q_s8(weights + i * kVectorBytes);
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      const int8x8_t quad = load_quad(rows[row] + at);
      CASTIRON_UNROLLED for (int i = 0; i < kPanelVectors; ++i) {
        sums_[row][i] = vdotq_lane_s32(sums_[row][i], columns[i], quad, 0);
      }
    }
  }

  [[gnu::always_inline]] void add_pair(const Rows<kRows>& rows, int64_t at, const int8_t* weights) {
    add_quad(rows, at, weights);
    add_quad(rows, at + kQuadBytes, weights + kPanelRowBytes);
  }

  int32x4_t sums(int row, int vector) const { return sums_[row][vector]; }

 private:
  int32x4_t sums_[kRows][kPanelVectors]{};
};

}  // namespace

void multiply_by_sdot(const Band& band, const Finish& finish, Extent extent) {
  multiply_band<SdotTile>(band, finish, extent);
}

}  // namespace castiron::cpu::arm
