#include "frontends/lowerings/indexing.h"

#include <array>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/formulas.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

int axis_of(const Call& call, int64_t fallback = 0) {
  return normalize_axis(call.integer("axis", fallback), call[0].rank());
}

// `write` scatters updates into data, and combines them if it is given a function.
template <class Write>
Val scatter_with_reduction(const Call& call, Write write) {
  constexpr std::array kNumeric = {Fn::kAdd, Fn::kMul, Fn::kMin, Fn::kMax};
  constexpr std::array kLogical = {Fn::kMax, Fn::kMin, Fn::kMin, Fn::kMax};
  constexpr int kMean = 5;
  const Val data = call[0];
  const Val updates = call[2];
  const int chosen = call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (chosen == 0) return write(data, updates, std::nullopt);
  if (chosen != kMean)
    return write(data, updates, (data.dtype() == DType::kBool ? kLogical : kNumeric)[chosen - 1]);
  const DType wide = is_float(data.dtype()) ? DType::kF64 : DType::kI64;
  const auto ones = [&](Val like) { return full(call.builder(), like.shape(), 1, wide); };
  const Val sums = write(cast(data, wide), cast(updates, wide), Fn::kAdd);
  const Val counts = write(ones(data), ones(updates), Fn::kAdd);
  return cast((is_float(wide) ? sums : sums - floor_mod(sums, counts)) / counts, data.dtype());
}

Val import_scatter_elements(const Call& call) {
  return scatter_with_reduction(call, [&](Val data, Val updates, std::optional<Fn> combine) {
    return scatter_elements(data, call[1], updates, axis_of(call), combine);
  });
}

Val import_scatter_nd(const Call& call) {
  return scatter_with_reduction(call, [&](Val data, Val updates, std::optional<Fn> combine) {
    return scatter_nd(data, call[1], updates, combine);
  });
}

Val import_gather_nd(const Call& call) {
  return gather_nd(call[0], call[1], normalize_axis(call.integer("batch_dims", 0), call[0].rank()));
}

Val import_one_hot(const Call& call) {
  Builder& builder = call.builder();
  const Dim depth =
      builder.read_dims(cast_keeping_formulas(call.scalar(1), DType::kI64), {.name = "the depth"})[0];
  Val indices = cast(call[0], DType::kI64);
  indices = select(less(indices, 0), indices + builder.dim_value(depth), indices);
  const Val hot = one_hot(indices, depth, normalize_axis(call.integer("axis", -1), indices.rank() + 1));
  const Val values = reshape(call[2], {2});
  return select(hot, take(values, 0, 1), take(values, 0, 0));
}

Val compress(const Call& call) {
  const Val x = call.has("axis") ? call[0] : flatten(call[0]);
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  const Val mask = call.tensor(1, 1);
  return gather(x, {true_positions(slice(mask, 0, 0, min(mask.dim(0), x.dim(axis))))}, axis, false);
}

Items import_unique(const Call& call) {
  const Val x = call.has("axis") ? call[0] : flatten(call[0]);
  const Unique found =
      unique(x, normalize_axis(call.integer("axis", 0), x.rank()), call.flag("sorted", true));
  return {found.values, found.first_positions, found.inverse, found.counts};
}

Val trilu(const Call& call) {
  const Val x = call[0];
  Builder& builder = call.builder();
  const Val diagonal = iota(builder, x.dim(-1), 1, 2) - iota(builder, x.dim(-2), 0, 2);
  const Val offset = call.has(1) ? call.scalar(1) : builder.scalar(0, DType::kI64);
  return select(call.flag("upper", true) ? less_equal(offset, diagonal) : less_equal(diagonal, offset), x, 0);
}

Val reverse_sequence(const Call& call) {
  const Val x = call[0];
  const int time = normalize_axis(call.integer("time_axis", 0), 2);
  const int batch = normalize_axis(call.integer("batch_axis", 1), 2);
  if (time == batch) fail_invalid("the time and batch axes must differ");
  return swap_axes(reverse_prefixes(swap_axes(x, 0, time), call[1]), 0, time);
}

Val tensor_scatter(const Call& call) {
  Builder& builder = call.builder();
  const int axis = axis_of(call, -2);
  if (axis == 0) fail_invalid("the sequence axis cannot be the batch axis");
  const Val cache = call[0];
  const Val update = call.tensor(1, cache.rank());
  Val places = iota(builder, update.dim(axis), axis, axis + 1);
  if (call.has(2)) places = places + along(call[2], 0, axis + 1);
  if (call.choice("mode", {"linear", "circular"}) == 1)
    places = floor_mod(places, builder.dim_value(cache.dim(axis)));
  std::vector<Val> indices;
  for (int i = 0; i < axis; ++i) indices.push_back(iota(builder, cache.dim(i), i, axis + 1));
  indices.push_back(places);
  return scatter(cache, update, indices, 0);
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", compress},
      {"Gather", [](const Call& c) { return gather_axis(c[0], c[1], axis_of(c)); }},
      {"GatherElements", [](const Call& c) { return gather_elements(c[0], c[1], axis_of(c)); }},
      {"GatherND", import_gather_nd},
      {"NonZero", [](const Call& c) { return nonzero(c[0]); }},
      {"OneHot", import_one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
      {"TensorScatter", tensor_scatter},
      {"Trilu", trilu},
      {"Unique", import_unique, "With an axis, the other extents must be fixed."},
  };
}

}  // namespace castiron::onnx
