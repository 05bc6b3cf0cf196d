#include "runtime/cpu/gemm/int8_kernels.h"

#include <utility>

#include "base/numeric.h"
#include "runtime/cpu/arm/int8_kernels.h"
#include "runtime/cpu/gemm/short_sums.h"
#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/int8_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/gemm/int8_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises this.
template <uint8_t kMask>
void flip(const std::byte* from, int64_t quads, float* to) {
  auto* bytes = reinterpret_cast<std::byte*>(to);
  for (int64_t i = 0; i < quads * kQuad; ++i) bytes[i] = from[i] ^ std::byte{kMask};
}

#if HWY_ARCH_ARM_A64

MicroKernel int16_kernel() { return nullptr; }

Int8Kernels byte_kernels(InstructionSet set, bool is_signed, bool /*has_short_sums*/) {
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

template <class Way, int kRows, int kVectors>
void run_strip(const Band& band, const Finish& finish, int64_t column) {
  Sums<kRows, kVectors> sums;
  sums.read(band.partial, column);
  sums.template multiply<Way>(band, column);
  sums.write(finish.result + column, finish.result_stride);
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

MicroKernel int16_kernel() {
#if HWY_TARGET <= HWY_AVX2
  return run_band<Int16Pairs>;
#else
  return nullptr;
#endif
}

Int8Kernels byte_kernels([[maybe_unused]] InstructionSet set, bool is_signed, bool has_short_sums) {
  MicroKernel of_unsigned = nullptr;
#if HWY_TARGET <= HWY_AVX2
  if (has_vnni(set)) of_unsigned = run_band<Vnni>;
#endif
  if (has_short_sums) of_unsigned = find_short_sum_kernel();
  if (of_unsigned != nullptr && is_signed)
    return {.multiply = of_unsigned, .prepare = flip<0x80>, .shift = 128};
  if (of_unsigned != nullptr) return {.multiply = of_unsigned, .prepare = flip<0>, .is_native = true};
  return {run_band<Widened>, is_signed ? widen<int8_t> : widen<uint8_t>, Widened::kSpread};
}

#endif

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(byte_kernels);
HWY_EXPORT(int16_kernel);

Int8Kernels find_int8_kernels(InstructionSet set, bool is_signed, bool has_short_sums) {
  return HWY_DYNAMIC_DISPATCH(byte_kernels)(set, is_signed, has_short_sums);
}

MicroKernel find_int16_kernel(InstructionSet set) {
  return has_vnni(set) ? nullptr : HWY_DYNAMIC_DISPATCH(int16_kernel)();
}

}  // namespace castiron::cpu
#endif
