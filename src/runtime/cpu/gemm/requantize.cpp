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
template <class Addend, class Result>
struct Columns {
  // Goes down one vector of columns.
  template <bool kAdds>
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
      } else {
        Floats value = hn::MulAdd(hn::ConvertTo(kFloats, total), scale, bias);
        if (kAdds) value = hn::MulAdd(load(other + row * addend.stride, count), addend_scale, value);
        store(at_most(at_least(value, low), high), to, count);
      }
    }
  }

  template <bool kAdds>
  HWY_INLINE void finish_all(int64_t columns) const {
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) finish<kAdds>(column, kLanes);
    if (column < columns) finish<kAdds>(column, columns - column);
  }

  Floats addend_scale, low, high;
  Matrix accumulators, addend;
  ColumnTable table;
  Result* result;
  int64_t result_stride, rows;
};

template <class Addend, class Result>
void requantize(const Matrix& accumulators, const ColumnTable& table, float addend_scale,
                const Finish& finish, Extent extent) {
  const Columns<Addend, Result> columns{splat(addend_scale),
                                        splat(finish.low),
                                        splat(finish.high),
                                        accumulators,
                                        finish.addends[0],
                                        table,
                                        reinterpret_cast<Result*>(finish.result),
                                        finish.result_stride,
                                        extent.rows};
  if (columns.addend.data != nullptr) return columns.template finish_all<true>(extent.columns);
  columns.template finish_all<false>(extent.columns);
}

template <class Result>
Requantizer requantizer_to(DType addend) {
  switch (addend) {
    case DType::kF32: return requantize<float, Result>;
    case DType::kI8: return requantize<int8_t, Result>;
    case DType::kU8: return requantize<uint8_t, Result>;
    default: return nullptr;
  }
}

Requantizer requantizer(DType addend, DType result) {
  switch (result) {
    case DType::kF32: return requantizer_to<float>(addend);
    case DType::kI8: return requantizer_to<int8_t>(addend);
    case DType::kU8: return requantizer_to<uint8_t>(addend);
    case DType::kI32: return requantize<float, int32_t>;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(requantizer);

Requantizer find_requantizer(DType addend, DType result) {
  return HWY_DYNAMIC_DISPATCH(requantizer)(addend, result);
}

}  // namespace castiron::cpu
#endif
