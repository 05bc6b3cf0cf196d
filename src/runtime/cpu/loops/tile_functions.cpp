#include "runtime/cpu/loops/tile_functions.h"

#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/loops/tile_functions.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn>
HWY_INLINE Floats apply(Floats a, Floats b) {
  switch (kFn) {
    case Fn::kExp: return exp(a);
    case Fn::kLog: return log(a);
    case Fn::kSqrt: return hn::Sqrt(a);
    case Fn::kRsqrt: return splat(1) / hn::Sqrt(a);
    case Fn::kTanh: return tanh(a);
    case Fn::kErf: return erf(a);
    case Fn::kSigmoid: return sigmoid(a);
    case Fn::kGelu: return gelu(a);
    case Fn::kGeluTanh: return gelu_tanh(a);
    case Fn::kFloor: return hn::CopySign(hn::Floor(a), a);
    case Fn::kCeil: return hn::CopySign(hn::Ceil(a), a);
    case Fn::kNeg: return hn::Neg(a);
    case Fn::kAbs: return hn::Abs(a);
    case Fn::kAdd: return a + b;
    case Fn::kSub: return a - b;
    case Fn::kMul: return a * b;
    case Fn::kDiv: return a / b;
    case Fn::kMin: return hn::IfThenElse(hn::IsNaN(a), a, at_most(b, a));
    default: return hn::IfThenElse(hn::IsNaN(a), a, at_least(b, a));
  }
}

// Reads a row of a tile as vectors. A value that is held once is read from a copy, with a step of 0.
class RowReader {
 public:
  HWY_INLINE RowReader(const Tile& tile, int64_t row, float* copy)
      : next_(tile.wide ? tile.row<float>(row) : copy), step_(tile.wide ? kLanes : 0) {
    if (!tile.wide) store(splat(tile.at<float>(row)), copy);
  }
  HWY_INLINE Floats next(int64_t count = kLanes) {
    const Floats value = load(next_, count);
    next_ += step_;
    return value;
  }

 private:
  const float* next_;
  int64_t step_;
};

template <Fn kFn>
void map_floats(void* result, const Tile& a, const Tile& b, Extent extent) {
  const Tile left = a;
  const Tile right = arity(kFn) == 2 ? b : a;
  HWY_ALIGN std::array<float, 2 * kLanes> copies;
  for (int64_t row = 0; row < extent.rows; ++row) {
    float* z = static_cast<float*>(result) + row * extent.columns;
    RowReader x(left, row, copies.data());
    RowReader y(right, row, copies.data() + kLanes);
    int64_t rest = extent.columns;
    for (; rest >= kLanes; rest -= kLanes, z += kLanes) store(apply<kFn>(x.next(), y.next()), z);
    if (rest > 0) store(apply<kFn>(x.next(rest), y.next(rest)), z, rest);
  }
}

template <Fn kFn>
HWY_INLINE float fold_lanes(Floats x) {
  if (kFn == Fn::kAdd) return hn::GetLane(hn::SumOfLanes(kFloats, x));
  if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kFn == Fn::kMin ? hn::MinOfLanes(kFloats, x) : hn::MaxOfLanes(kFloats, x));
}

template <Fn kFn>
HWY_INLINE Floats fold_run(const float* x, int64_t count, Floats identity) {
  std::array<Floats, 4> parts = {identity, identity, identity, identity};
  for (; count >= 4 * kLanes; count -= 4 * kLanes, x += 4 * kLanes) {
    for (int i = 0; i < 4; ++i) parts[i] = apply<kFn>(parts[i], load(x + i * kLanes));
  }
  for (; count >= kLanes; count -= kLanes, x += kLanes) parts[0] = apply<kFn>(parts[0], load(x));
  if (count > 0)
    parts[1] = apply<kFn>(parts[1], hn::IfThenElse(hn::FirstN(kFloats, count), load(x, count), identity));
  return apply<kFn>(apply<kFn>(parts[0], parts[1]), apply<kFn>(parts[2], parts[3]));
}

template <Fn kFn>
void fold_floats(void* result, const Tile& a, Extent extent) {
  // Short runs keep a sum as accurate with narrow vectors as with wide ones.
  constexpr int64_t kRun = 64 * kLanes;
  const Floats identity = splat(kFn == Fn::kAdd ? 0 : kFn == Fn::kMin ? kInfinity : -kInfinity);
  for (int64_t row = 0; row < extent.rows; ++row) {
    Floats total = identity;
    for (int64_t i = 0; i < extent.columns; i += kRun) {
      total = apply<kFn>(total,
                         fold_run<kFn>(a.row<float>(row) + i, std::min(kRun, extent.columns - i), identity));
    }
    static_cast<float*>(result)[row] = fold_lanes<kFn>(total);
  }
}

template <Fn... kFns>
TileFunction find_float_function(Fn fn) {
  TileFunction found;
  ((found.on_tiles = fn == kFns ? map_floats<kFns> : found.on_tiles), ...);
  if (fn == Fn::kAdd) found.along_rows = fold_floats<Fn::kAdd>;
  if (fn == Fn::kMin) found.along_rows = fold_floats<Fn::kMin>;
  if (fn == Fn::kMax) found.along_rows = fold_floats<Fn::kMax>;
  return found;
}

// The compiler vectorises these loops. Bools are bytes here, and integers that may wrap are unsigned.
template <class T, Fn kFn>
void map_arrays(void* result, const void* a, const void* b, int64_t count) {
  auto* z = static_cast<std::conditional_t<gives_bool(kFn), uint8_t, T>*>(result);
  for (int64_t i = 0; i < count; ++i) {
    const T x = static_cast<const T*>(a)[i];
    const T y = static_cast<const T*>(b)[i];
    if constexpr (kFn == Fn::kAdd) z[i] = x + y;
    if constexpr (kFn == Fn::kSub) z[i] = x - y;
    if constexpr (kFn == Fn::kMul) z[i] = x * y;
    if constexpr (kFn == Fn::kMin) z[i] = x < y ? x : y;
    if constexpr (kFn == Fn::kMax) z[i] = x > y ? x : y;
    if constexpr (kFn == Fn::kEqual) z[i] = x == y;
    if constexpr (kFn == Fn::kLess) z[i] = x < y;
    if constexpr (kFn == Fn::kLessEqual) z[i] = x <= y;
    if constexpr (kFn == Fn::kIsNan) z[i] = __builtin_isnan(x) != 0;
    if constexpr (kFn == Fn::kNot) z[i] = x ^ 1U;
    if constexpr (kFn == Fn::kAnd) z[i] = x & y;
    if constexpr (kFn == Fn::kOr) z[i] = x | y;
  }
}

template <class T, Fn... kFns>
void find_array_function(Fn fn, TileFunction& found) {
  ((found.on_arrays = fn == kFns ? map_arrays<T, kFns> : found.on_arrays), ...);
}

template <class T>
void find_integer_function(Fn fn, TileFunction& found) {
  using enum Fn;
  find_array_function<std::make_unsigned_t<T>, kAdd, kSub, kMul, kEqual>(fn, found);
  find_array_function<T, kMin, kMax, kLess, kLessEqual>(fn, found);
}

TileFunction find_function(Fn fn, DType dtype) {
  using enum Fn;
  TileFunction found;
  switch (dtype) {
    case DType::kF32:
      found = find_float_function<kExp, kLog, kSqrt, kRsqrt, kTanh, kErf, kSigmoid, kGelu, kGeluTanh, kFloor,
                                  kCeil, kNeg, kAbs, kAdd, kSub, kMul, kDiv, kMin, kMax>(fn);
      find_array_function<float, kEqual, kLess, kLessEqual, kIsNan>(fn, found);
      break;
    case DType::kF64: find_array_function<double, kAdd, kSub, kMul>(fn, found); break;
    case DType::kI32: find_integer_function<int32_t>(fn, found); break;
    case DType::kI64: find_integer_function<int64_t>(fn, found); break;
    case DType::kBool: find_array_function<uint8_t, kNot, kAnd, kOr>(fn, found); break;
    default: break;
  }
  return found;
}

template <class T>
void select_typed(void* result, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T x = static_cast<const T*>(a)[i];
    const T y = static_cast<const T*>(b)[i];
    static_cast<T*>(result)[i] = static_cast<const uint8_t*>(condition)[i] != 0 ? x : y;
  }
}

void select_any(void* result, const void* condition, const void* a, const void* b, int64_t count,
                size_t width) {
  switch (width) {
    case 1: return select_typed<uint8_t>(result, condition, a, b, count);
    case 2: return select_typed<uint16_t>(result, condition, a, b, count);
    case 4: return select_typed<uint32_t>(result, condition, a, b, count);
    default: return select_typed<uint64_t>(result, condition, a, b, count);
  }
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(find_function);
HWY_EXPORT(select_any);

TileFunction find_tile_function(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_function)(fn, dtype); }

void select_elements(void* result, const void* condition, const void* a, const void* b, int64_t count,
                     size_t width) {
  HWY_DYNAMIC_DISPATCH(select_any)(result, condition, a, b, count, width);
}

}  // namespace castiron::cpu
#endif
