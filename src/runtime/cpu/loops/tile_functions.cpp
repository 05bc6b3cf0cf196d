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
    case Fn::kRound: return hn::CopySign(hn::Round(a), a);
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

template <Floats (*kFunction)(Floats, Floats)>
CASTIRON_INTERLEAVED void map_floats(const Tile& result, const Tile& a, const Tile& b, Extent extent) {
  const std::array<Tile, 3> tiles = {a, b, result};
  HWY_ALIGN std::array<float, 2 * kLanes> copies;
  for (int64_t row = 0; row < extent.rows; ++row) {
    RowReader x(tiles[0], row, copies.data());
    RowReader y(tiles[1], row, copies.data() + kLanes);
    auto* z = tiles[2].row<float>(row);
    int64_t rest = extent.columns;
    // Long functions are chains of dependent steps, so several vectors go through them side by side.
    for (; rest >= 4 * kLanes; rest -= 4 * kLanes, z += 4 * kLanes) {
      std::array<Floats, 4> values;
      for (Floats& value : values) value = kFunction(x.next(), y.next());
      for (int i = 0; i < 4; ++i) store(values[i], z + i * kLanes);
    }
    for (; rest > 0; rest -= kLanes, z += kLanes) store(kFunction(x.next(rest), y.next(rest)), z, rest);
  }
}

template <Fn kFn>
HWY_INLINE float fold_lanes(Floats x) {
  if (kFn == Fn::kAdd) return hn::GetLane(hn::SumOfLanes(kFloats, x));
  if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kFn == Fn::kMin ? hn::MinOfLanes(kFloats, x) : hn::MaxOfLanes(kFloats, x));
}

template <Fn kFn>
constexpr float kIdentity = kFn == Fn::kAdd   ? 0
                            : kFn == Fn::kMin ? kInfinity
                                              : -kInfinity;

// Runs of at most this many vectors keep a sum accurate.
constexpr int64_t kRun = 64;

// Combines `count` vectors that lie `step` apart and have `lanes` elements each.
template <Fn kFn>
HWY_INLINE Floats fold_vectors(const float* x, int64_t step, int64_t count, int64_t lanes) {
  const Floats identity = splat(kIdentity<kFn>);
  Floats total = identity;
  for (; count > 0; count -= kRun) {
    std::array<Floats, 4> parts = {identity, identity, identity, identity};
    int64_t rest = std::min(count, kRun);
    for (; rest >= 4; rest -= 4, x += 4 * step) {
      for (int i = 0; i < 4; ++i) parts[i] = apply<kFn>(parts[i], load(x + i * step, lanes));
    }
    for (; rest > 0; --rest, x += step) parts[0] = apply<kFn>(parts[0], load(x, lanes));
    total = apply<kFn>(total, apply<kFn>(apply<kFn>(parts[0], parts[1]), apply<kFn>(parts[2], parts[3])));
  }
  return total;
}

template <Fn kFn>
void fold_each_row(void* result, const Tile& a, Extent extent) {
  const int64_t rest = extent.columns % kLanes;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* x = a.row<float>(row);
    Floats total = fold_vectors<kFn>(x, kLanes, extent.columns / kLanes, kLanes);
    if (rest > 0) {
      total = hn::IfThenElse(hn::FirstN(kFloats, rest),
                             apply<kFn>(total, load(x + extent.columns - rest, rest)), total);
    }
    static_cast<float*>(result)[row] = fold_lanes<kFn>(total);
  }
}

template <Fn kFn>
void fold_each_column(void* result, const Tile& a, Extent extent) {
  for (int64_t column = 0; column < extent.columns; column += kLanes) {
    const int64_t rest = extent.columns - column;
    store(fold_vectors<kFn>(a.row<float>(0) + column, a.row_stride, extent.rows, rest),
          static_cast<float*>(result) + column, rest);
  }
}

template <Fn kFn>
void find_folds(Fn fn, TileFunction& found) {
  if (fn != kFn) return;
  found.along_rows = fold_each_row<kFn>;
  found.along_columns = fold_each_column<kFn>;
}

template <Fn... kFns>
TileFunction find_float_function(Fn fn) {
  TileFunction found;
  ((found.on_tiles = fn == kFns ? map_floats<apply<kFns>> : found.on_tiles), ...);
  find_folds<Fn::kAdd>(fn, found);
  find_folds<Fn::kMin>(fn, found);
  find_folds<Fn::kMax>(fn, found);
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
                                  kCeil, kRound, kNeg, kAbs, kAdd, kSub, kMul, kDiv, kMin, kMax>(fn);
      find_array_function<float, kEqual, kLess, kLessEqual, kIsNan>(fn, found);
      break;
    case DType::kF64: find_array_function<double, kAdd, kSub, kMul>(fn, found); break;
    case DType::kI32: find_integer_function<int32_t>(fn, found); break;
    case DType::kI64: find_integer_function<int64_t>(fn, found); break;
    case DType::kI8: find_array_function<int8_t, kMin, kMax>(fn, found); break;
    case DType::kU8: find_array_function<uint8_t, kMin, kMax>(fn, found); break;
    case DType::kBool: find_array_function<uint8_t, kNot, kAnd, kOr>(fn, found); break;
    default: break;
  }
  return found;
}

HWY_INLINE Floats hard_swish(Floats x, Floats slope) {
  return x * at_most(at_least(x * slope + splat(0.5F), splat(0)), splat(1));
}
HWY_INLINE Floats leaky_relu(Floats x, Floats slope) { return hn::IfThenElse(x < splat(0), x * slope, x); }

HWY_INLINE Floats rounded_quotient(Floats a, Floats b) { return apply<Fn::kRound>(a / b, b); }

TileMap rounded_quotient_function() { return map_floats<rounded_quotient>; }
TileMap gate_function() { return map_floats<gate>; }
TileMap hard_swish_function() { return map_floats<hard_swish>; }
TileMap leaky_relu_function() { return map_floats<leaky_relu>; }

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
HWY_EXPORT(gate_function);
HWY_EXPORT(rounded_quotient_function);
HWY_EXPORT(hard_swish_function);
HWY_EXPORT(leaky_relu_function);
HWY_EXPORT(select_any);

TileMap find_gate() { return HWY_DYNAMIC_DISPATCH(gate_function)(); }

TileMap find_rounded_quotient() { return HWY_DYNAMIC_DISPATCH(rounded_quotient_function)(); }

TileMap find_hard_swish() { return HWY_DYNAMIC_DISPATCH(hard_swish_function)(); }

TileMap find_leaky_relu() { return HWY_DYNAMIC_DISPATCH(leaky_relu_function)(); }

TileFunction find_tile_function(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_function)(fn, dtype); }

void select_elements(void* result, const void* condition, const void* a, const void* b, int64_t count,
                     size_t width) {
  HWY_DYNAMIC_DISPATCH(select_any)(result, condition, a, b, count, width);
}

}  // namespace castiron::cpu
#endif
