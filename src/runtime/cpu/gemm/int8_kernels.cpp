#include "runtime/cpu/gemm/int8_kernels.h"

#include <cstring>
#include <utility>

#include "base/numeric.h"
#include "runtime/cpu/arm/int8_kernels.h"
#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/int8_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises these two. Widened activations come in the order 0, 2, 1, 3.
template <class T>
void widen(const std::byte* from, int64_t quads, float* to) {
  const T* __restrict bytes = reinterpret_cast<const T*>(from);
  auto* __restrict wide = reinterpret_cast<int16_t*>(to);
  for (int64_t i = 0; i < quads * kQuad; i += kQuad) {
    for (int j = 0; j < kQuad; ++j) wide[i + j] = int16_t{bytes[i + j % 2 * 2 + j / 2]};
  }
}

template <uint8_t kMask>
void flip(const std::byte* from, int64_t quads, float* to) {
  auto* bytes = reinterpret_cast<std::byte*>(to);
  for (int64_t i = 0; i < quads * kQuad; ++i) bytes[i] = from[i] ^ std::byte{kMask};
}

#if HWY_ARCH_ARM_A64

Int8Kernels byte_kernels(InstructionSet set, bool is_signed) {
  if (set == InstructionSet::kI8mm) {
    return {.multiply = is_signed ? arm::multiply_by_smmla : arm::multiply_by_usmmla,
            .prepare = flip<0>,
            .is_native = true,
            .pairs_quads = true};
  }
  if (set == InstructionSet::kDotProduct) {
    if (is_signed) return {.multiply = arm::multiply_by_sdot, .prepare = flip<0>, .is_native = true};
    return {.multiply = arm::multiply_by_sdot, .prepare = flip<0x80>, .shift = -128};
  }
  return {
      .multiply = arm::multiply_by_smlal, .prepare = is_signed ? widen<int8_t> : widen<uint8_t>, .spread = 2};
}

#else

constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
constexpr int64_t kStripWidth = kMostVectors * kLanes;

HWY_INLINE Ints load_bits(const float* from) { return hn::BitCast(kInts, load(from)); }

template <class T>
HWY_INLINE Ints splat_bits(const float* from, int index) {
  T bits;
  std::memcpy(&bits, reinterpret_cast<const std::byte*>(from) + index * sizeof(T), sizeof(T));
  return hn::Set(kInts, bits);
}

// A way to multiply takes each quad in `kSteps` steps.
#if HWY_TARGET <= HWY_AVX2

// These two use assembly, because Highway has no VNNI, and GCC spills the accumulators around the intrinsics.
struct Vnni {
  static constexpr int kSteps = 1;
  static constexpr int kSpread = 1;
  static HWY_INLINE Ints weights(Ints quads, int /*step*/) { return quads; }
  static HWY_INLINE Ints factor(const float* quad, int step) { return splat_bits<int32_t>(quad, step); }
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(factor.raw), "x"(weights.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(factor.raw), "v"(weights.raw));
#endif
  }
};

struct Widened {
  static constexpr int kSteps = 2;
  static constexpr int kSpread = 2;
  static HWY_INLINE Ints weights(Ints quads, int step) {
    const auto pairs = hn::BitCast(hn::ScalableTag<int16_t>(), quads);
    return hn::BitCast(kInts, hn::ShiftRight<8>(step == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  static HWY_INLINE Ints factor(const float* quad, int step) { return splat_bits<int32_t>(quad, step); }
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) {
    Ints products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(factor.raw), "v"(weights.raw));
  }
};

#else

struct Widened {
  static constexpr int kSteps = 4;
  static constexpr int kSpread = 2;
  static HWY_INLINE Ints weights(Ints quads, int step) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(quads, 24 - 8 * (step % 2 * 2 + step / 2)));
  }
  static HWY_INLINE Ints factor(const float* quad, int step) { return splat_bits<int16_t>(quad, step); }
  static HWY_INLINE void add(Ints& sum, Ints factor, Ints weights) { sum = sum + factor * weights; }
};

#endif

template <class Way, int kRows, int kVectors>
class Sums {
 public:
  HWY_INLINE Sums(const Matrix& partial, int64_t column) : column_(column) {
    CASTIRON_UNROLLED for (auto& row : sums_) {
      CASTIRON_UNROLLED for (Ints& sum : row) sum = hn::Zero(kInts);
    }
    if (partial.data == nullptr) return;
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
        sums_[row][i] = load_bits(partial.data + row * partial.stride + column + i * kLanes);
      }
    }
  }

  HWY_INLINE void multiply(const Band& band) {
    const Panels panels = band.weights.from(0, column_);
    const float* weights = panels.data;
    auto ahead = reinterpret_cast<uintptr_t>(weights) + band.lookahead.distance;
    const int64_t size_k = band.size_k;
    const int64_t step = ceil_div(band.lookahead.step, 2);
    for (int64_t tap = 0; tap < band.taps; ++tap) {
      if (band.runs[tap * kBandRows] == nullptr) {
        weights += size_k * kPanelWidth;
        continue;
      }
      std::array<const float*, kRows> runs;
      CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) runs[row] = band.runs[tap * kBandRows + row];
      for (int64_t k = 0; k < size_k * Way::kSpread;
           k += Way::kSpread, weights += kPanelWidth, ahead += step) {
        CASTIRON_UNROLLED for (int panel = 0; panel * kPanelWidth < kVectors * kLanes; ++panel) {
          __builtin_prefetch(reinterpret_cast<const float*>(ahead) + panel * panels.stride, 0, 2);
        }
        CASTIRON_UNROLLED for (int i = 0; i < Way::kSteps; ++i)
            add_step(runs, k, {weights, panels.stride}, i);
      }
    }
  }

  HWY_INLINE void write(float* result, int64_t stride) const {
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row, result += stride) {
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
        store(hn::BitCast(kFloats, sums_[row][i]), result + column_ + i * kLanes);
      }
    }
  }

 private:
  HWY_INLINE void add_step(const std::array<const float*, kRows>& runs, int64_t k, const Panels& panels,
                           int step) {
    // Keeping the quads from the step before would push a sum out of its register.
    if (Way::kSteps > 1) asm volatile("" ::: "memory");
    std::array<Ints, kVectors> weights;
    CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) {
      weights[i] = Way::weights(load_bits(panels.from(0, i * kLanes).data), step);
    }
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      const Ints factor = Way::factor(runs[row] + k, step);
      CASTIRON_UNROLLED for (int i = 0; i < kVectors; ++i) Way::add(sums_[row][i], factor, weights[i]);
    }
  }

  std::array<std::array<Ints, kVectors>, kRows> sums_;
  int64_t column_;
};

template <class Way, int kRows, int kVectors>
void run_strip(const Band& band, const Finish& finish, int64_t column) {
  Sums<Way, kRows, kVectors> accumulators(band.partial, column);
  accumulators.multiply(band);
  accumulators.write(finish.result, finish.result_stride);
}

template <class Way, int... kShapes>
constexpr auto strip_table(std::integer_sequence<int, kShapes...> /*shapes*/) {
  return std::array{run_strip<Way, kShapes / kMostVectors + 1, kShapes % kMostVectors + 1>...};
}

template <class Way>
void run_band(const Band& band, const Finish& finish, Extent extent) {
  static constexpr auto kStrips =
      strip_table<Way>(std::make_integer_sequence<int, kBandRows * kMostVectors>());
  for (int64_t column = 0; column < extent.columns; column += kStripWidth) {
    const int64_t whole = (std::min(kStripWidth, extent.columns - column) - 1) / kLanes;
    kStrips[(extent.rows - 1) * kMostVectors + whole](band, finish, column);
  }
}

Int8Kernels byte_kernels([[maybe_unused]] InstructionSet set, bool is_signed) {
#if HWY_TARGET <= HWY_AVX2
  if (has_vnni(set) && is_signed) return {.multiply = run_band<Vnni>, .prepare = flip<0x80>, .shift = 128};
  if (has_vnni(set)) return {.multiply = run_band<Vnni>, .prepare = flip<0>, .is_native = true};
#endif
  return {run_band<Widened>, is_signed ? widen<int8_t> : widen<uint8_t>, Widened::kSpread};
}

#endif

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(byte_kernels);

Int8Kernels find_int8_kernels(InstructionSet set, bool is_signed) {
  return HWY_DYNAMIC_DISPATCH(byte_kernels)(set, is_signed);
}

}  // namespace castiron::cpu
#endif
