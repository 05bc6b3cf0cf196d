#include "runtime/cpu/gemm/requantize.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/requantize.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

// Its members are copies, so that stores of bytes, which may alias anything, do not force them to be
// reloaded.
template <class Addend, class Result, bool kRounds, bool kAdds>
struct Columns {
  // Goes down one vector of columns.
  HWY_INLINE void finish(int64_t column, int64_t count) const {
    const Ints offset = hn::LoadU(kInts, table.offsets + column);
    const Floats scale = load(table.scales + column);
    const Floats bias = load(table.biases + column);
    const float* sum = accumulators.data + column;
    const Addend* other = kAdds ? reinterpret_cast<const Addend*>(addend.data) + column : nullptr;
    Result* to = result + column;
    for (int64_t row = 0; row < rows; ++row, sum += accumulators.stride, to += result_stride) {
      const Ints total = hn::BitCast(kInts, load(sum)) + offset;
      if constexpr (std::is_same_v<Result, int32_t>) {
        store(hn::BitCast(kFloats, total), reinterpret_cast<float*>(to), count);
        continue;
      }
      Floats value = hn::MulAdd(hn::ConvertTo(kFloats, total), scale, bias);
      if (kRounds)
        value = hn::MulAdd(hn::Round(at_most(at_least(value, lowest_step), highest_step)), step, shift);
      if (kAdds) value = hn::MulAdd(load(other + row * addend.stride, count), addend_scale, value);
      value = at_most(at_least(value, low), high);
      if constexpr (std::is_same_v<Result, float>) store(value, to, count);
      if constexpr (sizeof(Result) == 1) store(nearest(value) + zero_point, to, count);
    }
  }

  Floats lowest_step, highest_step, step, shift, addend_scale, low, high;
  Ints zero_point;
  Matrix accumulators, addend;
  ColumnTable table;
  Result* result;
  int64_t result_stride, rows;
};

template <class Addend, class Result, bool kRounds, bool kAdds>
void requantize(const Matrix& accumulators, const Requantization& numbers, int64_t first,
                const Finish& finish, Extent extent) {
  const format::Rounding rounding = kRounds ? *numbers.rounding : format::Rounding();
  const Columns<Addend, Result, kRounds, kAdds> columns{.lowest_step = splat(rounding.low()),
                                                        .highest_step = splat(rounding.high()),
                                                        .step = splat(rounding.step()),
                                                        .shift = splat(rounding.shift()),
                                                        .addend_scale = splat(numbers.addend_scale),
                                                        .low = splat(finish.low),
                                                        .high = splat(finish.high),
                                                        .zero_point = hn::Set(kInts, numbers.zero_point),
                                                        .accumulators = accumulators,
                                                        .addend = finish.addends[0],
                                                        .table = numbers.table.from(first),
                                                        .result = reinterpret_cast<Result*>(finish.result),
                                                        .result_stride = finish.result_stride,
                                                        .rows = extent.rows};
  int64_t column = 0;
  for (; column + kLanes <= extent.columns; column += kLanes) columns.finish(column, kLanes);
  if (column < extent.columns) columns.finish(column, extent.columns - column);
}

template <class Result, bool kRounds>
Requantizer requantizer_to(std::optional<DType> addend) {
  if (!addend) return requantize<float, Result, kRounds, false>;
  switch (*addend) {
    case DType::kF32: return requantize<float, Result, kRounds, true>;
    case DType::kI8: return requantize<int8_t, Result, kRounds, true>;
    case DType::kU8: return requantize<uint8_t, Result, kRounds, true>;
    default: return nullptr;
  }
}

template <bool kRounds>
Requantizer requantizer_of(std::optional<DType> addend, DType result) {
  switch (result) {
    case DType::kF32: return requantizer_to<float, kRounds>(addend);
    case DType::kI8: return requantizer_to<int8_t, kRounds>(addend);
    case DType::kU8: return requantizer_to<uint8_t, kRounds>(addend);
    case DType::kI32: return requantize<float, int32_t, false, false>;
    default: return nullptr;
  }
}

Requantizer requantizer(bool rounds, std::optional<DType> addend, DType result) {
  return rounds ? requantizer_of<true>(addend, result) : requantizer_of<false>(addend, result);
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(requantizer);

Requantizer find_requantizer(bool rounds, std::optional<DType> addend, DType result) {
  return HWY_DYNAMIC_DISPATCH(requantizer)(rounds, addend, result);
}

}  // namespace castiron::cpu
#endif
