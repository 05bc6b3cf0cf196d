#include "runtime/cpu/gemm/micro_kernels.h"

#include <utility>

#include "base/numeric.h"
#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// Six rows of this many vectors, the weights and one factor fill 32 or 16 registers.
constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kStripWidth = kMostVectors * kLanes;

// `kRows` by `kVectors` accumulators, from `column` on. The last vector has `last` columns.
template <int kRows, int kVectors>
class Sums {
 public:
  HWY_INLINE Sums(int64_t column, int64_t last) : column_(column), last_(last) {
    CASTIRON_UNROLLED for (auto& row : sums_) { CASTIRON_UNROLLED for (Floats& sum : row) sum = splat(0); }
  }

  HWY_INLINE void multiply(const Band& band) {
    const Panels panels = band.weights.from(0, column_);
    const float* weights = panels.data;
    auto ahead = reinterpret_cast<uintptr_t>(weights) + band.lookahead.distance;
    const int64_t size_k = band.size_k;
    const int64_t step = band.lookahead.step;
    for (int64_t tap = 0; tap < band.taps; ++tap) {
      if (band.runs[tap * kBandRows] == nullptr) {
        weights += size_k * kPanelWidth;
        continue;
      }
      std::array<const float*, kRows> runs;
      CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) runs[row] = band.runs[tap * kBandRows + row];
      int64_t k = 0;
      for (; k + 2 <= size_k; k += 2, weights += 2 * kPanelWidth, ahead += step) {
        // One row is bound by its loads, which a second request for each line would slow.
        CASTIRON_UNROLLED for (int panel = 0; kRows > 1 && panel * kPanelWidth < kVectors * kLanes; ++panel) {
          __builtin_prefetch(reinterpret_cast<const float*>(ahead) + panel * panels.stride, 0, 2);
        }
        add_outer_product(runs, k, {weights, panels.stride});
        add_outer_product(runs, k + 1, {weights + kPanelWidth, panels.stride});
      }
      if (k < size_k) {
        add_outer_product(runs, k, {weights, panels.stride});
        weights += kPanelWidth;
      }
    }
  }

  HWY_INLINE void add(const Matrix& addend) {
    if (addend.data == nullptr) return;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
        sums_[row][i] = sums_[row][i] + load_vector(addend.data + row * addend.stride, i);
      }
    }
  }

  HWY_INLINE void clamp(float low, float high) {
    if (low == -kInfinity && high == kInfinity) return;
    CASTIRON_UNROLLED for (auto& row : sums_) {
      CASTIRON_UNROLLED for (Floats& sum : row) sum = at_most(at_least(sum, splat(low)), splat(high));
    }
  }

  HWY_INLINE void write(float* result, int64_t stride) {
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row, result += stride) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i)
          store(sums_[row][i], result + column_ + i * kLanes, count(i));
    }
  }

  HWY_INLINE void prefetch(const Matrix& matrix) const {
    if (kRows > 1 ? matrix.stride == 0 : matrix.data == nullptr) return;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors * kLanes; i += kPanelWidth) {
        __builtin_prefetch(matrix.data + row * matrix.stride + column_ + i, 0, 2);
      }
    }
  }

 private:
  HWY_INLINE int64_t count(int vector) const { return vector + 1 < kVectors ? kLanes : last_; }
  HWY_INLINE Floats load_vector(const float* row, int vector) const {
    return load(row + column_ + vector * kLanes, count(vector));
  }

  static HWY_INLINE std::array<Floats, kVectors> load_weights(const Panels& panels) {
    std::array<Floats, kVectors> weights;
    CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) weights[i] = load(panels.from(0, i * kLanes).data);
    return weights;
  }

  HWY_INLINE void add_outer_product(const std::array<const float*, kRows>& runs, int64_t k,
                                    const Panels& panels) {
    const std::array<Floats, kVectors> weights = load_weights(panels);
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(runs[row][k]);
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) sums_[row][i] =
          hn::MulAdd(factor, weights[i], sums_[row][i]);
    }
  }

  std::array<std::array<Floats, kVectors>, kRows> sums_;
  int64_t column_, last_;
};

template <int kRows, int kVectors>
void run_strip(const Band& band, const Finish& finish, int64_t column, int64_t last) {
  Sums<kRows, kVectors> accumulators(column, last);
  // What is fetched now arrives while the accumulators are made.
  for (const Matrix& addend : finish.addends) accumulators.prefetch(addend);
  accumulators.prefetch({finish.result, finish.result_stride});
  accumulators.multiply(band);
  const std::array<const Matrix*, 3> addends = {&band.partial, finish.addends.data(), &finish.addends[1]};
  _Pragma("GCC unroll 1") for (const Matrix* addend : addends) accumulators.add(*addend);
  accumulators.clamp(finish.low, finish.high);
  accumulators.write(finish.result, finish.result_stride);
}

template <int... kShapes>
constexpr auto strip_table(std::integer_sequence<int, kShapes...> /*shapes*/) {
  return std::array{run_strip<kShapes / kMostVectors + 1, kShapes % kMostVectors + 1>...};
}

void run_band(const Band& band, const Finish& finish, Extent extent) {
  static constexpr auto kStrips = strip_table(std::make_integer_sequence<int, kBandRows * kMostVectors>());
  const int64_t strips = ceil_div(extent.columns, kStripWidth);
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t column = (band.backwards ? strips - 1 - strip : strip) * kStripWidth;
    const int64_t width = std::min(kStripWidth, extent.columns - column);
    const int64_t whole = (width - 1) / kLanes;
    kStrips[(extent.rows - 1) * kMostVectors + whole](band, finish, column, width - whole * kLanes);
  }
}

MicroKernel micro_kernel() { return run_band; }

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(micro_kernel);

MicroKernel find_micro_kernel() { return HWY_DYNAMIC_DISPATCH(micro_kernel)(); }

}  // namespace castiron::cpu
#endif
