// The micro-kernel of short_sums.h.
#include <bit>
#include <span>

#include "runtime/cpu/gemm/short_sums.h"
#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/short_sum_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/gemm/int8_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2

// These two ways leave pairs of int16 in a sum.
struct FirstShortSum : InOneStep {
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
    asm("vpmaddubsw %2, %1, %0" : "=x"(sum.raw) : "x"(factor.raw), "x"(weights.raw));
  }
};

struct NextShortSum : InOneStep {
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
    Ints products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+x"(sum.raw), "=&x"(products.raw)
        : "x"(factor.raw), "x"(weights.raw));
  }
};

// No register is left for these.
constexpr __v16hi kOnes = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
constexpr uint32_t kHighBits = 0x80808080;

struct WidenedAtOnce : InOneStep {
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
    Ints products;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sum.raw), "=&x"(products.raw)
        : "x"(factor.raw), "x"(weights.raw), "m"(kOnes));
  }
};

struct HighBits : WidenedAtOnce {
  static HWY_INLINE Ints factor(const float* quad, int /*step*/) {
    uint32_t bits = 0;
    std::memcpy(&bits, quad, sizeof bits);
    return hn::Set(kInts, static_cast<int32_t>(bits & kHighBits));
  }
};

// The short sums take the registers, so the `totals` are in memory, as rows of a panel.
template <int kRows, int kLength>
HWY_INLINE void add_short_sum(const float* const* runs, int64_t k, Cursor<kMostVectors>& cursor,
                              float* totals) {
  Sums<kRows, kMostVectors> sums;
  sums.template add_step<FirstShortSum>(runs, k, cursor.next_row());
  CASTIRON_UNROLLED for (int i = 1; i < kLength; ++i)
      sums.template add_step<NextShortSum>(runs, k + i, cursor.next_row());
  Ints ones;
  asm volatile("vmovdqa %1, %0" : "=x"(ones.raw) : "m"(kOnes));
  CASTIRON_UNROLLED for (int i = 0; i < kRows * kMostVectors; ++i) {
    asm("vpmaddwd %2, %0, %0\n\tvpaddd %1, %0, %0\n\tvmovdqa %0, %1"
        : "+x"(sums.vectors[i / kMostVectors][i % kMostVectors].raw),
          "+m"(reinterpret_cast<__m256i*>(totals)[i])
        : "x"(ones.raw));
  }
}

template <int kRows, int kLength>
HWY_INLINE void add_short_sums(const Band& band, int64_t column, float* totals) {
  const int64_t size_k = band.size_k;
  Sums<kRows, kMostVectors>::for_each_tap(band, column, [&](const auto& runs, auto& cursor) CASTIRON_INLINED {
    int64_t k = 0;
    for (; k + kLength <= size_k; k += kLength) add_short_sum<kRows, kLength>(runs.data(), k, cursor, totals);
    for (; k < size_k; ++k) add_short_sum<kRows, 1>(runs.data(), k, cursor, totals);
  });
}

// A band's activations, as each part of the work takes them.
struct Activations {
  /// For the spills and the high bits.
  const Band& whole;
  /// For the short sums.
  const Band& main;
  /// How many rows those have, or 0 if `main` is widened instead.
  int64_t length;
  /// The rows of the band's weights that meet high bits which `main` lacks.
  std::span<const uint16_t> high_rows;
};

template <int kRows>
void run_panel(const Activations& x, const Finish& finish, int64_t column) {
  const ShortSums& plan = *x.whole.short_sums;
  const float* weights = x.whole.weights.from(0, column).data;
  const int64_t first = (weights - plan.weights.matrix(0).data) / kPanelWidth;
  const auto size_k = static_cast<uint32_t>(x.whole.size_k);
  const auto* spills = reinterpret_cast<const float*>(plan.spills.data());
  Sums<kRows, kMostVectors> sums;
  sums.read(x.whole.partial, column);
  for (int64_t i = plan.first_spills[first]; i < plan.first_spills[first + x.whole.taps * size_k]; ++i) {
    const auto row = static_cast<uint32_t>(plan.spilled_from[i] - first);
    const float* const* runs = x.whole.runs + row / size_k * kBandRows;
    if (*runs != nullptr)
      sums.template add_step<WidenedAtOnce>(runs, row % size_k, {spills + i * kPanelWidth});
  }
  for (const uint32_t row : x.high_rows)
    sums.template add_step<HighBits>(x.whole.runs + row / size_k * kBandRows, row % size_k,
                                     {weights + row * kPanelWidth});
  if (x.length == 0) {
    sums.template multiply<Widened>(x.main, column);
  } else if (x.length == 1) {
    sums.template multiply<WidenedAtOnce>(x.main, column);
  } else {
    HWY_ALIGN std::array<float, kRows * kPanelWidth> totals;
    sums.write(totals.data(), kPanelWidth);
    if (x.length == 2) add_short_sums<kRows, 2>(x.main, column, totals.data());
    if (x.length == 4) add_short_sums<kRows, 4>(x.main, column, totals.data());
    if (x.length == kLongestShortSum) add_short_sums<kRows, kLongestShortSum>(x.main, column, totals.data());
    sums.read({totals.data(), kPanelWidth}, 0);
  }
  sums.write(finish.result + column, finish.result_stride);
}

void run_panels(const Activations& x, const Finish& finish, Extent extent) {
  static constexpr std::array kPanels = {run_panel<1>, run_panel<2>, run_panel<3>,
                                         run_panel<4>, run_panel<5>, run_panel<kBandRows>};
  for (int64_t column = 0; column < extent.columns; column += kPanelWidth)
    kPanels[extent.rows - 1](x, finish, column);
}

// A copy of a band's activations in another form.
class BandCopy {
 public:
  BandCopy(const Band& band, int64_t rows) : given_(band), rows_(rows), copy_(band) {
    copy_.runs = runs_.data();
  }

  const Band& band() const { return copy_; }

  /// Gives the rows of the weights that meet high bits.
  std::span<const uint16_t> clear_high_bits() {
    const Ints high_bits = hn::Set(kInts, static_cast<int32_t>(kHighBits));
    size_t count = 0;
    for (int64_t tap = 0; tap < given_.taps; ++tap) {
      if (!place_tap(tap, 1)) continue;
      const float* const* from = given_.runs + tap * kBandRows;
      float* const* to = runs_.data() + tap * kBandRows;
      for (int64_t k = 0; k < given_.size_k; k += kLanes) {
        const int64_t rest = given_.size_k - k;
        Ints any = hn::Zero(kInts);
        for (int64_t row = 0; row < rows_; ++row) {
          const Ints quads = hn::BitCast(kInts, load(from[row] + k, rest));
          store(hn::BitCast(kFloats, hn::AndNot(high_bits, quads)), to[row] + k, rest);
          any = hn::Or(any, quads);
        }
        for (auto bytes = static_cast<uint32_t>(_mm256_movemask_epi8(any.raw)); bytes != 0;) {
          const int quad = std::countr_zero(bytes) / static_cast<int>(kQuad);
          high_rows_[count++] = static_cast<uint16_t>(tap * given_.size_k + k + quad);
          bytes &= ~(0xfU << (quad * kQuad));
        }
      }
    }
    return {high_rows_.data(), count};
  }

  void widen_all() {
    for (int64_t tap = 0; tap < given_.taps; ++tap) {
      if (!place_tap(tap, Widened::kSpread)) continue;
      for (int64_t i = tap * kBandRows; i < tap * kBandRows + rows_; ++i)
        widen<uint8_t>(reinterpret_cast<const std::byte*>(given_.runs[i]), given_.size_k, runs_[i]);
    }
  }

 private:
  // False if the tap is skipped.
  bool place_tap(int64_t tap, int64_t spread) {
    const bool is_used = given_.runs[tap * kBandRows] != nullptr;
    for (int64_t i = tap * kBandRows; i < (tap + 1) * kBandRows; ++i)
      runs_[i] = is_used ? memory_.data() + i * given_.size_k * spread : nullptr;
    return is_used;
  }

  const Band& given_;
  int64_t rows_;
  Band copy_;
  std::array<float*, kMostTaps * kBandRows> runs_;
  std::array<uint16_t, kMostLowRows> high_rows_;
  HWY_ALIGN std::array<float, kBandRows * kMostLowRows * Widened::kSpread> memory_;
};

void run_low_band(const Band& band, const Finish& finish, Extent extent) {
  BandCopy copy(band, extent.rows);
  const std::span<const uint16_t> high_rows = copy.clear_high_bits();
  if (3 * std::ssize(high_rows) <= band.taps * band.size_k)
    return run_panels({band, copy.band(), band.short_sums->length, high_rows}, finish, extent);
  copy.widen_all();
  run_panels({band, copy.band(), 0}, finish, extent);
}

void run_short_band(const Band& band, const Finish& finish, Extent extent) {
  if (band.short_sums->is_for_low_bits) return run_low_band(band, finish, extent);
  run_panels({band, band, band.short_sums->length}, finish, extent);
}

MicroKernel short_sum_kernel() { return run_short_band; }

#else

MicroKernel short_sum_kernel() { return nullptr; }

#endif

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(short_sum_kernel);

MicroKernel find_short_sum_kernel() { return HWY_DYNAMIC_DISPATCH(short_sum_kernel)(); }

}  // namespace castiron::cpu
#endif
