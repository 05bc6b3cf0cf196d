// The accumulators of x86's integer micro-kernels, and the ways to multiply into them. It is read once for
// each instruction set.
#if defined(CASTIRON_INT8_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CASTIRON_INT8_SUMS_INL_H
#undef CASTIRON_INT8_SUMS_INL_H
#else
#define CASTIRON_INT8_SUMS_INL_H
#endif

#include <cstring>
#include <utility>

#include "base/numeric.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {

// The compiler vectorises this. Widened activations come in the order 0, 2, 1, 3.
template <class T>
void widen(const std::byte* from, int64_t quads, float* to) {
  const T* __restrict bytes = reinterpret_cast<const T*>(from);
  auto* __restrict wide = reinterpret_cast<int16_t*>(to);
  for (int64_t i = 0; i < quads * kQuad; i += kQuad) {
    for (int j = 0; j < kQuad; ++j) wide[i + j] = int16_t{bytes[i + j % 2 * 2 + j / 2]};
  }
}

#if !HWY_ARCH_ARM_A64

constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
constexpr int64_t kStripWidth = kMostVectors * kLanes;

HWY_INLINE Ints load_bits(const float* from) { return hn::BitCast(kInts, load(from)); }

// A way to multiply takes each quad in `kSteps` steps.
#if HWY_TARGET <= HWY_AVX2

struct InOneStep {
  static constexpr int kSteps = 1;
  static constexpr int kSpread = 1;
  static HWY_INLINE Ints weights(Ints quads, int /*step*/) { return quads; }
  // On Zen, a broadcast of floats is only a load, while one of integers takes an arithmetic unit too.
  static HWY_INLINE Ints factor(const float* quad, int step) {
    float bits = 0;
    std::memcpy(&bits, quad + step, sizeof bits);
    return hn::BitCast(kInts, splat(bits));
  }
};

// These use assembly, because Highway has no VNNI, and GCC spills the accumulators around the intrinsics.
struct Vnni : InOneStep {
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(factor.raw), "x"(weights.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(factor.raw), "v"(weights.raw));
#endif
  }
};

struct Int16Pairs : InOneStep {
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
    Ints products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(factor.raw), "v"(weights.raw));
  }
};

struct Widened : Int16Pairs {
  static constexpr int kSteps = 2;
  static constexpr int kSpread = 2;
  static HWY_INLINE Ints weights(Ints quads, int step) {
    const auto pairs = hn::BitCast(hn::ScalableTag<int16_t>(), quads);
    return hn::BitCast(kInts, hn::ShiftRight<8>(step == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
};

#else

struct Widened {
  static constexpr int kSteps = 4;
  static constexpr int kSpread = 2;
  static HWY_INLINE Ints weights(Ints quads, int step) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(quads, 24 - 8 * (step % 2 * 2 + step / 2)));
  }
  static HWY_INLINE Ints factor(const float* quad, int step) {
    int16_t value = 0;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(quad) + step * sizeof value, sizeof value);
    return hn::Set(kInts, value);
  }
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) { sum = sum + factor * weights; }
};

#endif

// Where a micro-kernel is in its weights, and what it prefetches there.
template <int kVectors>
struct Cursor {
  HWY_INLINE Cursor(const Band& band, int64_t column)
      : panels(band.weights.from(0, column)),
        ahead(reinterpret_cast<uintptr_t>(panels.data) + band.lookahead.distance),
        step(ceil_div(band.lookahead.step, 2)) {}

  HWY_INLINE Panels next_row() {
    CASTIRON_UNROLLED for (int panel = 0; panel * kPanelWidth < kVectors * kLanes; ++panel) {
      __builtin_prefetch(reinterpret_cast<const float*>(ahead) + panel * panels.stride, 0, 2);
    }
    ahead += step;
    return {std::exchange(panels.data, panels.data + kPanelWidth), panels.stride};
  }

  Panels panels;
  uintptr_t ahead;
  int64_t step;
};

template <int kRows, int kVectors>
struct Sums {
  using Runs = std::array<const float*, kRows>;

  HWY_INLINE void read(const Matrix& partial, int64_t column) {
    CASTIRON_UNROLLED for (auto& row : vectors) {
      CASTIRON_UNROLLED for (Ints& sum : row) sum = hn::Zero(kInts);
    }
    if (partial.data == nullptr) return;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
        vectors[row][i] = load_bits(partial.data + row * partial.stride + column + i * kLanes);
      }
    }
  }

  /// Calls `visit` with the Runs of each tap, and a Cursor that it must take through that tap's weights.
  template <class Visit>
  static HWY_INLINE void for_each_tap(const Band& band, int64_t column, Visit visit) {
    Cursor<kVectors> cursor(band, column);
    for (int64_t tap = 0; tap < band.taps; ++tap) {
      if (band.runs[tap * kBandRows] == nullptr) {
        cursor.panels.data += band.size_k * kPanelWidth;
        continue;
      }
      Runs runs;
      CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) runs[row] = band.runs[tap * kBandRows + row];
      visit(runs, cursor);
    }
  }

  template <class Way>
  HWY_INLINE void multiply(const Band& band, int64_t column) {
    const int64_t end = band.size_k * Way::kSpread;
    for_each_tap(band, column, [&](const Runs& runs, Cursor<kVectors>& cursor) CASTIRON_INLINED {
      for (int64_t k = 0; k < end; k += Way::kSpread) {
        const Panels weights = cursor.next_row();
        CASTIRON_UNROLLED for (int i = 0; i < Way::kSteps; ++i) add_step<Way>(runs.data(), k, weights, i);
      }
    });
  }

  template <class Way>
  HWY_INLINE void add_step(const float* const* runs, int64_t k, const Panels& panels, int step = 0) {
    // Keeping the quads from the step before would push a sum out of its register.
    if (Way::kSteps > 1) asm volatile("" ::: "memory");
    std::array<Ints, kVectors> weights;
    CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
      weights[i] = Way::weights(load_bits(panels.from(0, i * kLanes).data), step);
    }
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      const Ints factor = Way::factor(runs[row] + k, step);
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) Way::add(vectors[row][i], factor, weights[i]);
    }
  }

  HWY_INLINE void write(float* result, int64_t stride) const {
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row, result += stride) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
        store(hn::BitCast(kFloats, vectors[row][i]), result + i * kLanes);
      }
    }
  }

  std::array<std::array<Ints, kVectors>, kRows> vectors;
};

#endif

}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
